"""Runs a study as a user does, and watches the memory of all its processes. Needs Linux."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.scripts import descendants


def memory(pid: int) -> int:
    """Of the process and all below it, with shared pages counted once."""
    total = 0
    for each in (pid, *descendants(pid)):
        with suppress(OSError, IndexError):
            total += 1024 * int(
                Path(f"/proc/{each}/smaps_rollup").read_text().split("Pss:")[1].split()[0]
            )
    return total


def watched_study(*options: str) -> tuple[float, float]:
    """The peak in GB, and the seconds."""
    started, peak = time.perf_counter(), 0
    workers = [] if "--inline" in options else ["--workers=2"]
    command = [sys.executable, "run_study.py", *workers, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as study:
        while study.poll() is None:
            peak = max(peak, memory(study.pid))
            time.sleep(0.5)
    assert study.returncode == 0
    return peak / 1e9, time.perf_counter() - started
