"""Shared fixtures. Needs only NumPy and pytest, so that the GPU tests run on a bare host."""

import os
from pathlib import Path

import pytest

from study.engine.startup import private_environment

# Two test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# For the tests that connect to Ray in this process.
os.environ.update(private_environment())


@pytest.fixture(scope="session")
def real_data():
    if "STUDY_TEST_DATA" not in os.environ:
        pytest.skip("STUDY_TEST_DATA is not set")
    return Path(os.environ["STUDY_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def paper_tables(real_data):
    return real_data.parent / "paper"


@pytest.fixture
def brief_autoattack(monkeypatch):
    """Every attack of its suite still runs, for ten steps."""
    for effort in (
        "autopgd_base.APGDAttack.n_iter",
        "fab_base.FABAttack.n_iter",
        "square.SquareAttack.n_queries",
    ):
        few = property(lambda _: 10, lambda *_: None)
        monkeypatch.setattr(f"pyautoattack.{effort}", few, raising=False)
