"""Drives the two scripts as a user does."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent

# Small enough for a second per training, on traces that leak enough for some to succeed.
SMALL_SPACE = """
extends = "mlp_hd"
dense_layers = [1, 2]
neurons = [10, 30]
batch_size = 100
learning_rate = [1e-5, 5e-3]
"""
SMALL_STUDY = ("--models", 6, "--epochs", 3, "--sizes", "2000,4000", "--attack-sets", 2)

WITHOUT_NETWORK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
"""Put before a command, it leaves that only loopback."""
CHECKOUT_KERNELS = {
    "PYTHONPATH": str(ROOT / "tests/kernel_cache"),
    "NUMBA_CACHE_LOCATOR_CLASSES": "checkout_kernels.Locator",
}
"""For the environment of a cluster's nodes."""


def if_it_works(*prefix):
    """Words to put before a command, or none where this machine lacks the tools or the rights."""
    if (
        shutil.which(prefix[0])
        and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    ):
        return prefix
    return ()


def user_environment():
    """Without the settings that this process has for its own Ray."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNE_"))
    }


def command(script, *arguments):
    return [sys.executable, str(ROOT / script), *map(str, arguments)]


def run(arguments, status=0, **options):
    options = {"env": user_environment(), "timeout": 600} | options
    done = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def start(arguments, **options):
    options = {
        "env": user_environment(),
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    } | options
    return subprocess.Popen(arguments, text=True, start_new_session=True, **options)


def small_study(folder, out, *extra):
    (folder / "small.toml").write_text(SMALL_SPACE)
    return command(
        "run_study.py", "--space", folder / "small.toml", *SMALL_STUDY, "--out", out, *extra
    )


def journal_lines(out):
    path = out / "journal.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def assert_same_rows(first, second):
    for name in ("trials.parquet", "attacks.parquet"):
        tables = [pd.read_parquet(out / name).drop(columns="seconds") for out in (first, second)]
        pd.testing.assert_frame_equal(*tables, check_exact=True, check_like=True)


def processes():
    """Living processes: id to (parent, command line)."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(folder.name)] = (
                    int(parent),
                    (folder / "cmdline").read_text(errors="replace"),
                )
    return found


def descendants(pid):
    """Id to command line."""
    living, family = processes(), {pid}
    while more := {each for each, (parent, _) in living.items() if parent in family} - family:
        family |= more
    return {each: living[each][1] for each in family - {pid}}
