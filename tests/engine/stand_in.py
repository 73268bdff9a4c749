"""A study whose trainings only report where they ran, and cards that are CPUs."""

import sys
import time
from dataclasses import dataclass

import numpy as np

from study.engine.contract import Payload
from study.records.rows import Result
from study.training.devices import CPU
from study.training.proof import Card
from study.training.turns import aside

GIB = 1 << 30


def card(memory=16 * GIB):
    return Card("stand-in", memory, "it is a CPU", CPU)


@dataclass(frozen=True)
class Job:
    name: int
    cost: float = 10.0
    memory: int = 0
    is_for_cpu: bool = False


class Work:
    def __init__(self, jobs):
        self.left, self.count = list(jobs), len(jobs)
        self.rows, self.errors, self.snapshots, self.notices, self.queue = {}, {}, {}, [], self
        self.failed_before = set()

    @property
    def finished(self):
        return len(self.rows) + len(self.errors) == self.count

    @property
    def waiting(self):
        return len(self.left)

    def take(self, workers):
        return self.left.pop(0) if self.left else None

    def on_epochs(self, job, epochs):
        pass

    def on_results(self, job, results):
        assert job.name not in self.rows
        self.rows[job.name] = results[-1].row

    def on_failure(self, job, error):
        assert job.name not in self.errors
        self.errors[job.name] = error

    def has_failed_before(self, job):
        return job.name in self.failed_before

    def on_snapshot(self, job, snapshot):
        self.snapshots[job.name] = snapshot

    def snapshot(self, job):
        return self.snapshots.get(job.name)

    def on_notice(self, text):
        self.notices.append(text)

    def on_tick(self, workers):
        self.at_a_time = workers


def payload(meeting=None, places=0):
    """Each training waits until so many cards or cores have signed in at the folder `meeting`."""

    def make_executor(arrays):
        def train(job, host):
            import ray

            node, cards = ray.get_runtime_context().get_node_id(), ray.get_gpu_ids()
            visited = (host.snapshots.take_earlier() or {"places": []})["places"]
            visited.append(f"{node}-{cards[0] if cards else 'core'}")
            (meeting / visited[-1]).touch()
            while len(list(meeting.iterdir())) < places:
                host.snapshots.offer(lambda: {"places": visited})
                with aside():
                    time.sleep(0.1)
            (block,) = arrays["traces"].blocks
            row = {
                "places": visited,
                "shipped": [each for each in sys.path if "py_modules" in each],
                "shared": not (block.flags.writeable or block.flags.owndata),
            }
            return [Result(row)]

        return train

    return Payload(
        {"traces": lambda: [np.zeros((1000, 1000), np.int8)]},
        10**6,
        make_executor,
        [sys.modules[__name__]],
    )
