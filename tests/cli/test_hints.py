"""A printed command must run where it was printed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scripts import ROOT

BIN = Path(sys.executable).parent


@pytest.mark.parametrize("is_activated", [True, False])
@pytest.mark.parametrize("start", [[sys.executable, ROOT / "analyze.py"], [BIN / "analyze-study"]])
def test_the_hint_of_simulate_runs_from_any_folder(start, is_activated, tmp_path):
    if not Path(start[0]).exists():
        pytest.skip("the package is not installed")
    path = f"{BIN}:/nowhere" if is_activated else "/nowhere"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "capture_output": True}
    words = [*start, "simulate", "my traces.h5", "--profiling=50", "--attack=50"]
    hint = subprocess.run(words, text=True, check=True, **options).stdout.partition("with: ")[2]
    assert hint.startswith(("python", "run-study")) == is_activated
    assert ("run_study.py" in hint) == (len(start) == 2)
    shell = [shutil.which("sh"), "-c", f"{hint.strip()} --models=0"]
    assert b"--models takes a whole number" in subprocess.run(shell, **options).stderr
