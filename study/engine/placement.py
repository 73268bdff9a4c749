"""Which workers to have, and which of them gets a job. Nothing here needs Ray."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from study.engine.resources import Reservation, Sizing
from study.training.proof import Card

PATIENCE_SECONDS = 60.0
"""How long an idle worker is kept, and how long work is held back for one that is starting."""

_CARD_SHARES = (0.0, 0.25, 1.0)
"""The least that a job gets of a card's memory, by its `extra_room`."""
_WORKSPACE_BYTES = 1 << 28
"""What a training's stream holds on a card beside its tensors."""


@dataclass
class Attempt:
    """A job, from when it leaves the study's queue until it has a row."""

    id: int
    job: Any
    deaths: int = 0
    """Of its workers, since its last snapshot."""
    extra_room: int = 0
    is_recalled: bool = False
    takes_any_core: bool = False
    """It has waited in vain for its extra room."""

    @property
    def wants_whole_card(self) -> bool:
        return self.extra_room >= len(_CARD_SHARES) - 1

    def memory_on(self, card: Card) -> float:
        least = card.memory * _CARD_SHARES[min(self.extra_room, len(_CARD_SHARES) - 1)]
        return max(float(self.job.memory * 2**self.extra_room + _WORKSPACE_BYTES), least)


@dataclass(eq=False)
class WorkerState:
    """What the driver knows of a worker."""

    name: str
    reserved: Reservation
    since: float = field(default_factory=time.monotonic)
    """When it was asked for, became ready, or last ended a job."""
    is_ready: bool = False
    is_left_out: bool = False
    """Its card cannot train. It stays, so that Ray gives that card to no other worker."""
    card: Card | None = None
    jobs: dict[int, Attempt] = field(default_factory=dict)

    @property
    def is_starting(self) -> bool:
        return not self.is_ready and not self.is_left_out

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self.since > PATIENCE_SECONDS

    @property
    def staying(self) -> list[Attempt]:
        return [attempt for attempt in self.jobs.values() if not attempt.is_recalled]

    @property
    def load(self) -> tuple[int, float]:
        return len(self.jobs), sum(each.job.cost for each in self.jobs.values())

    def has_room(self, attempt: Attempt) -> bool:
        """An idle worker tries any job, since the estimates are generous."""
        if not self.jobs or not (card := self.card):
            return not self.jobs
        return sum(each.memory_on(card) for each in (*self.jobs.values(), attempt)) <= card.memory


class Placement:
    def __init__(self, sizing: Sizing) -> None:
        self.sizing = sizing
        self.workers: dict[str, WorkerState] = {}

    @property
    def in_flight(self) -> list[Attempt]:
        return [attempt for worker in self.workers.values() for attempt in worker.jobs.values()]

    @property
    def left_out(self) -> int:
        return sum(worker.is_left_out for worker in self.workers.values())

    def kind_for(self, attempt: Attempt) -> Reservation:
        """The worker that the job asks for."""
        card, cores = self.sizing.card, self.sizing.cores
        if card and not (attempt.job.is_for_cpu and self.sizing.slots(cores[0])):
            return card
        return cores[0 if attempt.takes_any_core else min(attempt.extra_room, len(cores) - 1)]

    def has_more_room(self, attempt: Attempt, worker: WorkerState) -> bool:
        """Whether a job that ran out of memory on this worker could get more."""
        if not (card := worker.card):
            return attempt.extra_room < len(self.sizing.cores) - 1 and not attempt.takes_any_core
        was_alone = attempt.wants_whole_card or worker.reserved.trainings == 1
        return not was_alone or (not attempt.wants_whole_card and card.memory < self._largest_card)

    def missing(self, queued: Iterable[Attempt], waiting: int) -> Counter[Reservation]:
        """The workers to ask for: one per job, while they fit. `waiting` more jobs are ready."""
        jobs = Counter(map(self.kind_for, [*self.in_flight, *queued]))
        jobs[self.sizing.trainer] += waiting
        missing = Counter[Reservation]()
        for kind, count in jobs.items():
            own = [worker for worker in self.workers.values() if _is_kind(worker, kind)]
            wanted = min(count, self._most_useful(kind)) + sum(each.is_left_out for each in own)
            missing[kind] = min(wanted, self.sizing.most_workers(kind)) - len(own)
        return +missing

    def open_workers(self, waiting: int, missing_cards: int) -> list[WorkerState]:
        """Those that may get another job. No card is shared while its jobs could have their own."""
        starting = (w for w in self.workers.values() if w.reserved.gpus and w.is_starting)
        coming = missing_cards + sum(not worker.is_overdue for worker in starting)
        may_share = waiting > coming * self.sizing.trainer.trainings or not coming
        ready = (worker for worker in self.workers.values() if worker.is_ready)
        return [w for w in ready if len(w.jobs) < (w.reserved.trainings if may_share else 1)]

    def choose(self, attempt: Attempt, among: Sequence[WorkerState]) -> WorkerState | None:
        """The least busy worker with room. Failing that, the one to wait for."""
        kind = self.kind_for(attempt)
        suited = [worker for worker in among if _is_kind(worker, kind)]
        if kind.gpus:
            suited = [worker for worker in suited if self._is_large_enough(worker, attempt)]
        elif self.sizing.card and self._spare_cores_are_taken:
            suited = list(among)
        return min(suited, key=lambda w: (not w.has_room(attempt), w.load), default=None)

    def is_needed(self, worker: WorkerState) -> bool:
        if worker.jobs or not worker.is_ready:
            return True
        # Its cores may be what a worker of another kind is waiting for.
        others = (w for w in self.workers.values() if not _is_kind(w, worker.reserved))
        is_in_the_way = not worker.reserved.gpus and any(
            w.is_starting and not w.is_overdue for w in others
        )
        is_awaiting_move = worker.card and any(len(w.jobs) > 1 for w in self.workers.values())
        return bool(is_awaiting_move) or not (is_in_the_way or worker.is_overdue)

    def to_move(self) -> tuple[WorkerState, Attempt] | None:
        """While a card is idle, the longest job that it can take from the most crowded one."""
        cards = [worker for worker in self.workers.values() if worker.card]
        idle = [worker for worker in cards if not worker.jobs]
        if len(idle) <= sum(each.is_recalled for card in cards for each in card.jobs.values()):
            return None
        crowded = max(cards, key=lambda worker: len(worker.staying))
        movable = [a for a in crowded.staying if any(self._is_large_enough(w, a) for w in idle)]
        if len(crowded.staying) < 2 or not movable:
            return None
        return crowded, max(movable, key=lambda attempt: attempt.job.cost)

    def is_trainer(self, worker: WorkerState) -> bool:
        return _is_kind(worker, self.sizing.trainer)

    def _most_useful(self, kind: Reservation) -> int:
        """A worker with part of a card already holds all that --workers allows."""
        return 1 if 0 < kind.gpus < 1 else self.sizing.most_at_once or sys.maxsize

    def _is_large_enough(self, worker: WorkerState, attempt: Attempt) -> bool:
        """Or nearly the largest: equal cards differ a little in what is free."""
        if not (card := worker.card):
            return False
        is_largest = card.memory >= 0.9 * self._largest_card
        return is_largest or (
            not attempt.wants_whole_card and attempt.memory_on(card) <= card.memory
        )

    @property
    def _largest_card(self) -> int:
        return max((w.card.memory for w in self.workers.values() if w.card), default=0)

    @property
    def _spare_cores_are_taken(self) -> bool:
        """By others' work on the cluster."""
        own = [worker for worker in self.workers.values() if not worker.reserved.gpus]
        return bool(own) and all(worker.is_starting and worker.is_overdue for worker in own)


def _is_kind(worker: WorkerState, kind: Reservation) -> bool:
    """A card's cores change as nodes come and go, and its worker stays as good as a new one."""
    return worker.reserved == kind or bool(worker.reserved.gpus and kind.gpus)
