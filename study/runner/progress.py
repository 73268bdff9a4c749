"""How far a study is, and who is told."""

import warnings
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from study.engine.contract import Job
from study.records.rows import TRIALS, BaseRow, EpochMetrics, Status
from study.runner.contract import AnyStudy, PlanLines, Queue

_WARM_UP_SECONDS = 20.0
"""The time left is shown once this much training has been timed."""


class Progress:
    """Counts the finished trainings, keeps the best, and foretells the time that is left."""

    def __init__(self, study: AnyStudy, queue: Queue, stored: Collection[BaseRow]) -> None:
        self.study, self._queue = study, queue
        own = [r for r in stored if r["space"] in study.spaces and study.is_done(r)]
        self.done = sum(row["journal"] == TRIALS for row in own)
        self.best = min(filter(self._can_be_best, own), key=study.merit, default=None)
        self.workers = 0
        self._cost_done = self._seconds_done = 0.0
        self._cost_in_flight: dict[object, float] = {}

    @property
    def total(self) -> int:
        """All trainings, with a guess for those that results have yet to decide."""
        return self.done + self._queue.outlook().trainings

    @property
    def seconds_left(self) -> float | None:
        if self._seconds_done < _WARM_UP_SECONDS or self._queue.finished:
            return None
        outlook = self._queue.outlook()
        cost_left = max(outlook.cost - sum(self._cost_in_flight.values()), 0)
        parallel = max(min(self.workers, outlook.trainings), 1)
        return cost_left * self._seconds_done / self._cost_done / parallel

    def advance(self, job: Job, latest: EpochMetrics) -> None:
        self._cost_in_flight[job.key] = job.share_done(latest) * job.cost

    def record(self, job: Job, row: BaseRow) -> None:
        self.done += row["journal"] == TRIALS
        self._cost_in_flight.pop(job.key, None)
        if row["status"] == Status.OK:
            self._cost_done += job.cost
            self._seconds_done += self.study.seconds_taken(job, row)
        if self._can_be_best(row):
            self.best = min(self.best or row, row, key=self.study.merit)

    def line(self, row: BaseRow) -> str:
        outcome = self.study.outcome(row) if row["status"] == Status.OK else row["status"]
        return f"{self.study.describe(row)}: {outcome}"

    def _can_be_best(self, row: BaseRow) -> bool:
        return row["status"] == Status.OK and self.study.run.leaves_files(row)


class Observer:
    """Is told how a study goes. This one only passes notices on, as warnings."""

    def on_plan(self, lines: PlanLines) -> None:
        """Before anything is written."""

    def training(self) -> AbstractContextManager[object]:
        """Held while jobs run."""
        return nullcontext()

    def on_notice(self, text: str) -> None:
        """Of a card that is left out or slow, a worker that died, or a wait for the cluster."""
        warnings.warn(text, stacklevel=1)

    def on_row(self, progress: Progress, row: BaseRow) -> None:
        """Once a job's rows are on disk."""

    def on_tick(self, progress: Progress) -> None:
        """Every few seconds at least."""
