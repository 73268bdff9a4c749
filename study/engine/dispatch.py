"""Packs jobs into trials, follows each to its end, and retries what was lost."""

import time
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Generic

from study.engine.contract import Ending, Halt, J, Work
from study.engine.messages import Crashed, Epochs, Finished, Message, Unusable
from study.engine.resources import Limits, Reservation, Sizing
from study.errors import InputError

MOST_DEATHS = 5
"""A job whose worker dies this often is recorded as failed."""

_BATCH_COST = 1.0
"""Jobs share a trial up to this nominal cost, so that Tune's overhead stays small."""


@dataclass
class _Attempt(Generic[J]):
    id: int
    job: J
    reserved: Reservation
    deaths: int = 0
    extra_room: int = 0


class Dispatcher(Generic[J]):
    def __init__(self, work: Work[J], sizing: Sizing, limits: Limits) -> None:
        self._work, self.sizing, self._limits = work, sizing, limits
        self._queued: deque[_Attempt[J]] = deque()
        self._trials: dict[str, dict[int, _Attempt[J]]] = {}
        self._ids = count()

    def open_trial(self, trial: str) -> tuple[dict[int, J], Reservation] | None:
        """A new trial's jobs by id, and its reservation, or None if nothing can start now."""
        if self._limits.workers and len(self._trials) >= self._limits.workers:
            return None
        if (first := self._next()) is None:
            return None
        batch = [first]
        fair_share = self._work.queue.waiting // self.sizing.workers
        while len(batch) <= fair_share and (attempt := self._next()):
            cost = sum(each.job.cost for each in (*batch, attempt))
            if cost > _BATCH_COST or attempt.reserved != first.reserved:
                self._queued.appendleft(attempt)
                break
            batch.append(attempt)
        self._trials[trial] = {each.id: each for each in batch}
        return {each.id: each.job for each in batch}, first.reserved

    def halt_if_late(self) -> None:
        deadline = self._limits.deadline
        if deadline is not None and time.monotonic() > deadline and not self._work.queue.finished:
            raise Halt(Ending.OUT_OF_TIME)

    def on_message(self, trial: str, message: Message) -> None:
        if isinstance(message, Unusable):
            raise InputError(message.error)
        batch = self._trials[trial]
        attempt = batch[message.job]
        if not isinstance(message, Crashed) and message.epochs:
            self._work.on_epochs(attempt.job, message.epochs)
        if isinstance(message, Epochs):
            return
        del batch[message.job]
        if not batch:
            del self._trials[trial]
        if isinstance(message, Finished):
            self._work.on_results(attempt.job, message.results)
        elif message.out_of_memory and attempt.reserved != self.sizing.tiers[-1]:
            attempt.extra_room += 1
            self._queued.append(attempt)
        else:
            self._work.on_failure(attempt.job, message.error)

    def on_death(self, trial: str, error: str) -> None:
        """The trial's worker or node is gone. Only the job that was running is to blame."""
        if "ModuleNotFoundError" in error:
            raise InputError(f"A worker cannot start: {error}. Install that module on every node.")
        batch = deque(self._trials.pop(trial, {}).values())
        if not batch:
            return
        running = batch[0]
        running.deaths += 1
        # The kernel gives no reason when it kills for memory, so a second death is taken as that.
        running.extra_room += running.deaths > 1
        if running.deaths == MOST_DEATHS:
            batch.popleft()
            self._work.on_failure(running.job, f"its worker died {MOST_DEATHS} times: {error}")
        self._queued.extend(batch)

    def _next(self) -> _Attempt[J] | None:
        if self._queued:
            attempt = self._queued.popleft()
        elif (job := self._work.queue.take(self.sizing.workers)) is not None:
            attempt = _Attempt(next(self._ids), job, self.sizing.tiers[0])
        else:
            return None
        attempt.reserved = self.sizing.reserve(attempt.job.memory, attempt.extra_room)
        return attempt
