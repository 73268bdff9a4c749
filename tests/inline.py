"""Whole studies in this process: everything but Ray."""

import io
from contextlib import nullcontext

import torch
from rich.console import Console

from study.cli.progress import StudyProgress
from study.engine.contract import Ending
from study.runner.recorder import StudyWork
from study.sca.planning.request import SideChannelRequest
from study.sca.study import SideChannelStudy
from study.training.examples import BlockArray

TINY_SPACE = """
extends = "mlp_{leakage}"
dense_layers = [2]
neurons = [20, 40]
activation = "elu"
batch_size = 50
learning_rate = [3e-3, 5e-3]
"""


def work_off(work, payload, most_jobs=10**6):
    arrays = {name: BlockArray(list(read())) for name, read in payload.arrays.items()}
    executor, jobs = payload.make_executor(arrays), 0
    while jobs < most_jobs and (job := work.take(1)):
        work.on_result(job, executor(job, torch.device("cpu"), lambda _: None))
        jobs += 1
    return jobs


def without_ray(monkeypatch):
    """From now on, run_study.py's own `app` works in this process."""

    def run_work(work, payload, *_):
        work_off(work, payload)
        return Ending.FINISHED

    monkeypatch.setattr("study.runner.execution.ray_session", lambda *_: nullcontext())
    monkeypatch.setattr("study.engine.tuner.run_work", run_work)


def run_inline(folder, leakage, most_jobs=10**6, **options):
    """Returns the run, which is `folder`/run, and how many jobs this did."""
    space = folder / f"tiny_{leakage}.toml"
    space.write_text(TINY_SPACE.format(leakage=leakage))
    options = {"models": 2, "epochs": 3, "remedies": ("none",)} | options
    study = SideChannelStudy(SideChannelRequest((str(space),), folder / "run", **options))
    queue, writer, payload = study.queue(), study.open_writer(), study.payload()
    progress = StudyProgress(Console(file=io.StringIO()), study, queue, [])
    jobs = work_off(StudyWork(study, queue, writer, progress), payload, most_jobs)
    writer.write_tables()
    if queue.finished:
        writer.mark_finished(study.spaces)
    return study.run, jobs
