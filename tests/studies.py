"""Tiny side-channel studies, run inline."""

from contextlib import suppress
from unittest import mock

from study.runner.execution import execute
from study.runner.progress import Observer
from study.sca.records import SideChannelRun
from study.sca.simulator import Device
from study.studies import make_request, plan_study

TINY_SPACE = """
extends = "mlp_{leakage}"
dense_layers = [2]
neurons = [20, 40]
activation = "elu"
batch_size = 50
learning_rate = [3e-3, 5e-3]
"""


class JobCounter(Observer):
    """Presses Ctrl-C after so many jobs."""

    def __init__(self, most_jobs):
        self.jobs, self._most_jobs = 0, most_jobs

    def on_row(self, progress, row):
        assert row["status"] != "failed", row["error"]
        self.jobs += 1
        if self.jobs == self._most_jobs:
            raise KeyboardInterrupt


def on_the_masked_device():
    """A new study without data then attacks it, whatever its spaces."""
    return mock.patch("study.sca.planning.device_choice._suited_to", return_value=Device.MASKED)


def tiny_space(folder, leakage="hw"):
    space = folder / f"tiny_{leakage}.toml"
    space.write_text(TINY_SPACE.format(leakage=leakage))
    return space


def tiny_study(folder, leakage, most_jobs=None, **options):
    """Returns the run, which is `folder`/run, and how many jobs this did. It makes no report.

    The first look is off unless asked for: it would attack every byte that a test's device leaks.
    """
    options = {"models": 2, "epochs": 3, "remedies": "none", "out": folder / "run"} | options
    options.setdefault("first_look", "off")
    request = make_request(space=tiny_space(folder, leakage), inline=True, **options)
    counter = JobCounter(most_jobs)
    with suppress(KeyboardInterrupt), mock.patch("study.sca.study.build_report"):
        execute(request, plan_study, counter)
    return SideChannelRun(request.folder), counter.jobs
