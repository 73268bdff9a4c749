"""Whole studies in this process: everything but Ray."""

import io
from contextlib import nullcontext

import torch
from rich.console import Console

from study.cli.progress import StudyProgress
from study.cli.side_channel.study import SideChannelStudy
from study.cli.work import StudyWork
from study.engine.contract import Ending
from study.protocol.request import StudyRequest
from study.training.examples import BlockArray

TINY_SPACE = """
extends = "mlp_{leakage}"
dense_layers = [2]
neurons = [20, 40]
activation = "elu"
batch_size = 50
learning_rate = [3e-3, 5e-3]
"""


def work_off(work, cargo, most_jobs=10**6):
    arrays = {name: BlockArray(list(read())) for name, read in cargo.arrays.items()}
    trainer, jobs = cargo.make_trainer(arrays), 0
    while jobs < most_jobs and (job := work.take(1)):
        work.on_result(job, trainer(job, torch.device("cpu"), lambda _: None))
        jobs += 1
    return jobs


def without_ray(monkeypatch):
    """From now on, run_study.py's own `app` works in this process."""

    def run_work(work, cargo, *_):
        work_off(work, cargo)
        return Ending.FINISHED

    monkeypatch.setattr("study.cli.execution.ray_session", lambda *_: nullcontext())
    monkeypatch.setattr("study.engine.tuner.run_work", run_work)


def run_inline(folder, leakage, most_jobs=10**6, **options):
    """Returns the run, which is `folder`/run, and how many jobs this did."""
    space = folder / f"tiny_{leakage}.toml"
    space.write_text(TINY_SPACE.format(leakage=leakage))
    options = {"models": 2, "epochs": 3, "remedies": ("none",)} | options
    study = SideChannelStudy(StudyRequest((str(space),), folder / "run", **options))
    queue, writer, cargo = study.queue(), study.open_writer(), study.cargo()
    progress = StudyProgress(Console(file=io.StringIO()), study, queue, [])
    jobs = work_off(StudyWork(study, queue, writer, progress), cargo, most_jobs)
    writer.write_tables()
    if queue.finished:
        writer.mark_finished(study.spaces)
    return study.run, jobs
