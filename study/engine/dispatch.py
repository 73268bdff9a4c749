"""Packs trainings into trials, follows each to its end, and retries what was lost."""

from collections import deque
from dataclasses import dataclass
from typing import Generic

from study.engine.contract import T, Work
from study.engine.resources import Limits, Request, Sizing
from study.engine.worker import Crashed, Epochs, Finished, Unusable
from study.errors import InputError

MOST_DEATHS = 5
"""A training whose worker dies this often is recorded as failed."""

_BATCH_COST = 1.0
"""Trainings share a trial up to this nominal cost, so that Tune's overhead stays small."""


@dataclass
class _Attempt(Generic[T]):
    training: T
    request: Request
    deaths: int = 0
    extra_room: int = 0


class Dispatcher(Generic[T]):
    def __init__(self, work: Work[T], sizing: Sizing, limits: Limits) -> None:
        self.sizing = sizing
        self._work = work
        self._limits = limits
        self._queued: deque[_Attempt[T]] = deque()
        self._trials: dict[str, deque[_Attempt[T]]] = {}

    def open_trial(self, trial: str) -> tuple[list[T], Request] | None:
        """The trainings of a new trial and its request, or None if nothing can start now."""
        if self._limits.workers and len(self._trials) >= self._limits.workers:
            return None
        first = self._next()
        if first is None:
            return None
        batch = deque([first])
        fair_share = self._work.waiting // self.sizing.workers
        while len(batch) <= fair_share and (attempt := self._next()):
            cost = sum(each.training.cost for each in (*batch, attempt))
            if cost > _BATCH_COST or attempt.request != first.request:
                self._queued.appendleft(attempt)
                break
            batch.append(attempt)
        self._trials[trial] = batch
        return [each.training for each in batch], first.request

    def on_message(self, trial: str, message: Epochs | Finished | Crashed | Unusable) -> None:
        if isinstance(message, Unusable):
            raise InputError(message.error)
        batch = self._trials[trial]
        attempt = batch[0]
        if not isinstance(message, Crashed) and message.epochs:
            self._work.on_epochs(attempt.training, message.epochs)
        if isinstance(message, Epochs):
            return
        batch.popleft()
        if not batch:
            del self._trials[trial]
        if isinstance(message, Finished):
            self._work.on_result(attempt.training, message.result)
        elif message.out_of_memory and attempt.request != self.sizing.requests[-1]:
            attempt.extra_room += 1
            self._queued.append(attempt)
        else:
            self._work.on_failure(attempt.training, message.error)

    def on_death(self, trial: str, error: str) -> None:
        """The trial's worker or node is gone. Only the training that was running is to blame."""
        if "ModuleNotFoundError" in error:
            raise InputError(f"A worker cannot start: {error}. Install that module on every node.")
        batch = self._trials.pop(trial, None)
        if not batch:
            return
        running = batch[0]
        running.deaths += 1
        # The kernel gives no reason when it kills for memory, so a second death is taken as that.
        running.extra_room += running.deaths > 1
        if running.deaths == MOST_DEATHS:
            batch.popleft()
            self._work.on_failure(running.training, f"its worker died {MOST_DEATHS} times: {error}")
        self._queued.extend(batch)

    def _next(self) -> _Attempt[T] | None:
        if self._queued:
            attempt = self._queued.popleft()
            attempt.request = self.sizing.request(attempt.training.memory, attempt.extra_room)
            return attempt
        training = self._work.take(self.sizing.workers)
        return (
            None if training is None else _Attempt(training, self.sizing.request(training.memory))
        )
