"""Shared fixtures. Needs only NumPy and pytest, so that the GPU tests run on a bare host."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from study.engine.startup import private_environment

# Two test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# For the tests that connect to Ray in this process.
os.environ.update(private_environment())

LONGEST_FIRST = ("test_study.py", "test_faults.py", "test_cluster.py", "test_placement.py")


def pytest_collection_modifyitems(items):
    """Each test process takes whole files. With the long ones first, both end together."""

    def turn(item):
        is_long = item.path.name in LONGEST_FIRST
        return not is_long, item.path.parent.name != "end_to_end"

    items.sort(key=turn)


@pytest.fixture(scope="session")
def real_data():
    if "STUDY_TEST_DATA" not in os.environ:
        pytest.skip("STUDY_TEST_DATA is not set")
    return Path(os.environ["STUDY_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def paper_tables(real_data):
    return real_data.parent / "paper"


@pytest.fixture
def without_figures(monkeypatch):
    """They are composed but not rendered, which is much of a tiny study's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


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


@pytest.fixture
def brief_pgd(monkeypatch):
    """For a study in which the attacks' strength is not the point: ten steps each."""
    from study.robustness.attacks.security import PGD_SUITE, security_curve

    suite = [replace(attack, steps=10) for attack in PGD_SUITE]
    monkeypatch.setattr(
        "study.robustness.attacking.security_curve", partial(security_curve, suite=suite)
    )
