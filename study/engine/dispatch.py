"""Hands jobs to workers, follows each to its end, and retries what was lost."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Generic

from study.engine import faults
from study.engine.contract import Ending, Halt, J, Work
from study.engine.faults import MOST_DEATHS, FailedStarts, FirstTrainings
from study.engine.messages import (
    Assignment,
    Broken,
    Crashed,
    Epochs,
    Finished,
    Message,
    Ready,
    Returned,
    Saved,
    Unusable,
)
from study.engine.placement import PATIENCE_SECONDS, Attempt, Placement, WorkerState
from study.engine.resources import Reservation, Sizing
from study.errors import InputError


class Dispatcher(Generic[J]):
    """Workers are known by name. `deadline` is on the monotonic clock."""

    def __init__(self, work: Work[J], sizing: Sizing, deadline: float | None = None) -> None:
        self._work, self._deadline = work, deadline
        self._placement = Placement(sizing)
        self._workers = self._placement.workers
        self._queued: list[Attempt] = []
        self._ids = count()
        self._first, self._failed_starts = FirstTrainings(), FailedStarts()
        self._told: set[str] = set()
        self._unusable: Unusable | None = None
        self._has_had_card = self._is_stranded = False
        self._busy_at = time.monotonic()
        self.tries_replay = True
        """Until a card's test of replaying has ruined its worker."""

    def add_worker(self, name: str) -> Reservation | None:
        """What a new worker is to reserve, or None if none is needed."""
        missing = self._placement.missing(self._queued, self._work.queue.waiting)
        if not missing:
            return None
        # Cards first, or the workers on spare cores could take theirs.
        self._workers[name] = WorkerState(name, max(missing, key=lambda kind: kind.gpus))
        return self._workers[name].reserved

    def keeps_worker(self, name: str) -> bool:
        """If not, it has no job, and is forgotten."""
        if name in self._workers and not self._placement.is_needed(self._workers[name]):
            del self._workers[name]
        return name in self._workers

    def assignments(self) -> Iterator[tuple[str, Assignment]]:
        """The jobs that can start now, each with its worker."""
        placement, passed = self._placement, 0
        # A worker that a job waits for gets no later one, or a large job would wait for ever.
        awaited: list[WorkerState] = []
        is_blocked = False
        while among := [worker for worker in self._open_workers() if worker not in awaited]:
            if passed == len(self._queued) and (is_blocked or not self._fetch()):
                return
            attempt = self._queued[passed]
            worker = placement.choose(attempt, among)
            if worker and worker.has_room(attempt):
                worker.jobs[attempt.id], attempt.is_recalled = self._queued.pop(passed), False
                job, snapshot = attempt.job, self._work.snapshot(attempt.job)
                # The last resort also does without the graph, which may have been the cause.
                yield (
                    worker.name,
                    Assignment(attempt.id, job, snapshot, not attempt.wants_whole_card),
                )
                continue
            passed += 1
            if worker:
                awaited.append(worker)
            elif placement.kind_for(attempt) == placement.sizing.trainer:
                is_blocked = not any(map(placement.is_trainer, among))

    def recalls(self) -> Iterator[tuple[str, int]]:
        """After `assignments`: the jobs that are to leave a shared card, each with its worker."""
        while move := self._placement.to_move():
            worker, attempt = move
            attempt.is_recalled = True
            yield worker.name, attempt.id

    def on_message(self, name: str, message: Message) -> None:
        if not (worker := self._workers.get(name)):
            return
        match message:
            case Ready(card):
                worker.is_ready, worker.card, worker.since = True, card, time.monotonic()
                self._has_had_card |= card is not None
                self._failed_starts = FailedStarts()
                for notice in faults.slow_paths(message):
                    self._tell_once(notice)
            case Unusable():
                worker.is_left_out, self._unusable = True, message
                self._check_cards()
                self._tell_once(faults.left_out(message))
            case Broken(error):
                self.tries_replay &= worker.is_ready
                self.on_death(name, error)
            case Epochs(id_, epochs):
                self._work.on_epochs(worker.jobs[id_].job, epochs)
            case Saved(id_, snapshot):
                worker.jobs[id_].deaths = 0
                self._work.on_snapshot(worker.jobs[id_].job, snapshot)
            case Returned(id_):
                self._queued.append(worker.jobs.pop(id_))
            case Finished() | Crashed():
                worker.since = time.monotonic()
                self._on_end(worker.jobs.pop(message.job), worker, message)

    def on_death(self, name: str, error: str) -> None:
        """The worker or its node is gone. Any of its jobs may be to blame."""
        if not (worker := self._workers.pop(name, None)):
            return
        if "ModuleNotFoundError" in error:
            raise InputError(f"A worker cannot start: {error}. Install that module on every node.")
        if worker.is_starting and not any(each.is_ready for each in self._workers.values()):
            self._failed_starts.on_death(worker.since, error)
        if retried := sum(each.deaths + 1 < MOST_DEATHS for each in worker.jobs.values()):
            self._work.on_notice(faults.died(retried, error))
        for attempt in worker.jobs.values():
            attempt.deaths += 1
            # The kernel gives no reason when it kills for memory, so a second death is taken as
            # that. More room also parts the one that kills its worker from its neighbours.
            attempt.extra_room += attempt.deaths > 1
            if attempt.deaths < MOST_DEATHS:
                self._queued.append(attempt)
            else:
                self._fail(attempt, f"its worker died {MOST_DEATHS} times: {error}", "death")

    def resize(self, sizing: Sizing) -> None:
        """Takes the cluster as it is now."""
        # A training that moved to a CPU would lose its snapshot, and stay once its GPU is back.
        is_fit = sizing.is_feasible and bool(sizing.card or not self._placement.sizing.card)
        if is_fit:
            self._placement.sizing = sizing
        is_stranded = not is_fit or self._check_cards()
        if is_stranded and not self._is_stranded:
            self._work.on_notice(faults.STRANDED)
        self._is_stranded = is_stranded

    def tick(self) -> None:
        """Ends the work if it is done, late or hopeless."""
        self._work.on_tick(self._at_a_time)
        if self._work.queue.finished:
            raise Halt(Ending.FINISHED)
        if self._first.fail_alike:
            raise Halt(Ending.FAILING)
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise Halt(Ending.OUT_OF_TIME)
        if any(worker.jobs for worker in self._workers.values()) or self._is_stranded:
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > PATIENCE_SECONDS:
            self._on_stall()

    def _on_stall(self) -> None:
        """Others' work holds the cluster. A retry that wanted more room makes do with any."""
        for attempt in self._queued:
            attempt.takes_any_core = True
        for worker in self._workers.values():
            if worker.is_starting and worker.is_overdue:
                self._tell_once(faults.waiting_for(worker.reserved))

    @property
    def _at_a_time(self) -> int:
        return self._placement.sizing.at_a_time(self._placement.left_out)

    def _open_workers(self) -> list[WorkerState]:
        placement, waiting = self._placement, self._work.queue.waiting
        card, most = placement.sizing.card, placement.sizing.most_at_once
        startable = waiting + len(self._queued)
        if most:
            startable = min(startable, most - len(placement.in_flight))
        if startable <= 0:
            return []
        missing_cards = placement.missing(self._queued, waiting)[card] if card else 0
        return placement.open_workers(startable, missing_cards)

    def _fetch(self) -> bool:
        if (job := self._work.queue.take(self._at_a_time)) is None:
            return False
        self._queued.append(attempt := Attempt(next(self._ids), job))
        # Those that failed before come first, and must not keep the study from the others.
        if not job.is_for_cpu and not self._work.has_failed_before(job):
            self._first.on_start(attempt.id)
        return True

    def _on_end(self, attempt: Attempt, worker: WorkerState, end: Finished | Crashed) -> None:
        if isinstance(end, Finished):
            if end.epochs:
                self._work.on_epochs(attempt.job, end.epochs)
            self._work.on_results(attempt.job, end.results)
            if not attempt.job.is_for_cpu:
                self._first.on_success()
        elif not end.out_of_memory:
            self._fail(attempt, end.error, end.kind)
        elif self._placement.has_more_room(attempt, worker):
            attempt.extra_room += 1
            self._queued.append(attempt)
        else:
            # The largest start first, so their lack of memory says nothing about the rest.
            self._work.on_failure(attempt.job, end.error)

    def _fail(self, attempt: Attempt, error: str, kind: str) -> None:
        self._work.on_failure(attempt.job, error)
        self._first.on_failure(attempt.id, kind)

    def _check_cards(self) -> bool:
        """Whether every card is left out. If none has ever worked, that ends the study."""
        sizing = self._placement.sizing
        if not sizing.card or not 0 < sizing.slots(sizing.card) <= self._placement.left_out:
            return False
        if self._unusable and not self._has_had_card:
            raise faults.no_usable_card(self._unusable)
        return True

    def _tell_once(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            self._work.on_notice(notice)
