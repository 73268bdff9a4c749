"""A study whose trainings only report where they ran."""

import sys
import time
from dataclasses import dataclass

import numpy as np
import ray
import torch

from study.engine.contract import Payload
from study.records.rows import Result


@dataclass(frozen=True)
class Job:
    name: int
    cost: float = 10.0
    memory: int = 0
    behaviour: str = ""


class Work:
    def __init__(self, jobs):
        self._queue, self._count = list(jobs), len(jobs)
        self.rows, self.errors, self.queue = {}, {}, self

    @property
    def finished(self):
        return len(self.rows) + len(self.errors) == self._count

    @property
    def waiting(self):
        return len(self._queue)

    def take(self, workers):
        return self._queue.pop(0) if self._queue else None

    def on_epochs(self, training, epochs):
        pass

    def on_results(self, training, results):
        assert training.name not in self.rows
        self.rows[training.name] = results[-1].row

    def on_failure(self, training, error):
        self.errors[training.name] = error

    def on_tick(self, workers):
        pass


def payload(meeting=None, company=0):
    """Each training waits until `company` of them have signed in at the folder `meeting`."""

    def make_executor(arrays):
        def train(job, device, on_epoch):
            (bundle,) = ray.util.get_current_placement_group().bundle_specs
            if job.behaviour == "hungry" and bundle["GPU"] < 1:
                raise torch.OutOfMemoryError("CUDA out of memory")
            if meeting:
                (meeting / str(job.name)).touch()
                while len(list(meeting.iterdir())) < company:
                    time.sleep(0.1)
            (block,) = arrays["traces"].blocks
            card = (ray.get_runtime_context().get_node_id(), *ray.get_gpu_ids())
            result = Result(
                {
                    "card": card,
                    "share": bundle["GPU"],
                    "device": device.type,
                    "shipped": [each for each in sys.path if "py_modules" in each],
                    "shared": not (block.flags.writeable or block.flags.owndata),
                }
            )
            return [result]

        return train

    return Payload(
        {"traces": lambda: [np.zeros((1000, 1000), np.int8)]},
        10**6,
        make_executor,
        [sys.modules[__name__]],
    )
