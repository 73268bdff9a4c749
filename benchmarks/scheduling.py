"""Overhead of the real engine, journal and TensorBoard, on trainings that do nothing.

python -m benchmarks.scheduling
"""

import io
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from study.cli.progress import TerminalObserver
from study.engine.resources import Limits
from study.engine.startup import ray_session
from study.runner.recorder import Recorder
from study.sca.planning.request import SideChannelRequest
from study.sca.scheduling.queue import JobQueue
from study.sca.study import SideChannelStudy
from study.training.examples import BlockArray
from study.training.host import Host


def schedule(out: Path, models: int, scratch: Path) -> float:
    """Seconds from the first row to the last, per training."""
    from study.engine.tuner import run_work

    study = SideChannelStudy(
        SideChannelRequest(
            ("mlp_hd",), out=out, sizes=(100,), models=models, epochs=1, remedies=("none",)
        )
    )
    plan, payload = study.plan, study.payload()
    arrays = {name: BlockArray(list(read())) for name, read in payload.arrays.items()}
    # One real result, which every training then returns.
    epochs: list = []
    *_, smallest = iter(partial(JobQueue(plan.experiments, plan.settings, []).take, 1), None)
    real = payload.make_executor(arrays)(smallest, Host(on_epoch=epochs.append))[-1]

    def trivial(training, host):
        host.on_epoch(epochs[0])
        return [real]

    queue = JobQueue(plan.experiments, plan.settings, [])
    observer = TerminalObserver(Console(file=io.StringIO()))
    work = Recorder(study, queue, observer)
    run_work(work, replace(payload, make_executor=lambda _: trivial), Limits(), scratch)
    assert len(plan.run.rows()) == models
    written = [path.stat().st_mtime for path in out.glob("curves/*/*.json")]
    return (max(written) - min(written)) / (models - 1)


def resume(out: Path, models: int) -> float:
    """Seconds until the command, start-up included, has printed what is left to do."""
    command = [
        sys.executable,
        "run_study.py",
        "--space=mlp_hd",
        f"--out={out}",
        f"--models={models + 1}",
    ]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stdout if line.startswith("Trainings"))
        seconds = time.perf_counter() - started
        process.communicate()
    assert "about 1 to go" in line, line
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for models in (500, 5000):
            out = Path(folder, str(models))
            with ray_session(None, 0, Limits()) as scratch:
                overhead = schedule(out, models, scratch)
            print(f"{models:,} trainings: {1000 * overhead:.1f} ms each", flush=True)
        print(f"Resuming finds its place in {resume(out, models):.1f} s")


if __name__ == "__main__":
    main()
