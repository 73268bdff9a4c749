from types import SimpleNamespace

import pytest

from tests.scripts import run, small_study


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """An unbroken local run with two workers."""
    folder = tmp_path_factory.mktemp("reference")
    done = run(small_study(folder, folder / "run", "--workers", 2))
    return SimpleNamespace(out=folder / "run", stdout=done.stdout, stderr=done.stderr)
