"""A worker as Tune runs it: one trial, which lasts for as long as the driver has jobs for it."""

import platform
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray import tune

from study.engine.contract import Payload
from study.engine.messages import Assignment, Broken, Crashed, Epochs, Finished, Message, Returned
from study.engine.resources import Reservation
from study.engine.worker import Worker
from study.errors import InputError
from study.training.devices import dedicate_process, reproducible
from study.training.proof import Proof
from study.training.turns import TrainingThreads

MESSAGES = "messages"
"""The key of a report that holds its `Message`s."""

_SHORTEST_WAIT, _LONGEST_WAIT = 0.02, 1.0
"""Seconds for which a report waits for news. The driver's calls queue behind it."""


def ship(payload: Payload[Any]) -> Any:
    """Store the payload block by block: one large put would double the driver's memory."""
    for module in payload.modules:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        blocks = {name: [ray.put(each) for each in read()] for name, read in payload.arrays.items()}
        arrays = {name: partial(ray.get, refs) for name, refs in blocks.items()}
        return ray.put(replace(payload, arrays=arrays, modules=()))
    except (ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError) as error:
        raise InputError(
            f"The study's data take {payload.nbytes / 1e9:.2f} GB, and Ray's object store and"
            f" temporary disk on {platform.node()} are full. Free that disk, or give `ray start` a"
            " larger --object-store-memory."
        ) from error


class StudyWorker(tune.Trainable):
    """Tune calls `step` again and again. The driver calls the other methods in between."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}])

    def setup(self, config: dict[str, Any]) -> None:
        dedicate_process()
        self._settings = ExitStack()
        self._settings.enter_context(reproducible())
        self._outbox: SimpleQueue[Message] = SimpleQueue()
        self._jobs, self._active_at = 0, time.monotonic()

    def start(self, payload: Payload[Any], reserved: Reservation, proof: Proof) -> None:
        self._worker = Worker(payload, self._outbox.put)
        if cards := ray.get_gpu_ids():
            self._worker.start(proof, f"GPU {cards[0]} on {platform.node()}", reserved.gpus)
        else:
            self._worker.start()
        self._threads = TrainingThreads(self._worker.device, reserved.trainings)

    def take(self, assignment: Assignment) -> None:
        def on_end(ended: Any) -> None:
            # The driver would wait for ever.
            if error := ended.exception():
                self._outbox.put(Broken(repr(error)))

        self._jobs += 1
        self._threads.submit(partial(self._worker.carry_out, assignment)).add_done_callback(on_end)

    def recall(self, job: int) -> None:
        self._worker.recalled.add(job)

    def step(self) -> dict[str, Sequence[Message]]:
        """The news. A report ends with the first message that may be large."""
        messages, quiet = [], time.monotonic() - self._active_at
        # A worker that has just run dry is the likeliest to get a job soon.
        wait = _LONGEST_WAIT if self._jobs else min(max(quiet / 4, _SHORTEST_WAIT), _LONGEST_WAIT)
        with suppress(Empty):
            messages.append(self._outbox.get(timeout=wait))
            self._active_at = time.monotonic()
            while isinstance(messages[-1], Epochs):
                messages.append(self._outbox.get_nowait())
        self._jobs -= sum(isinstance(each, Finished | Crashed | Returned) for each in messages)
        return {MESSAGES: messages}
