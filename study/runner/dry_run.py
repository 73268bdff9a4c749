"""--dry-run: the study's own workers time a few of its steps, as many at once as it would run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from study.engine.contract import Payload
from study.engine.resources import Limits
from study.errors import InputError
from study.records.rows import EpochMetrics, Result
from study.runner.estimate import Estimate, Timing
from study.runner.progress import Observer
from study.training.host import Host
from study.training.precision import Precision
from study.training.snapshots import Snapshot

MOST_MINUTES = 5
"""Others' work may hold the whole cluster."""


@dataclass(frozen=True)
class _TimingJob:
    key: int
    memory: int
    cost = 1.0
    is_for_cpu = False

    def share_done(self, latest: EpochMetrics) -> float:
        return 0.0


class DryRun:
    """Work for the engine, and its own queue: a job for each training that would be in flight."""

    def __init__(self, timing: Timing, trainings: int, observer: Observer) -> None:
        self._timing, self._trainings, self._observer = timing, max(trainings, 1), observer
        self._estimates: list[Estimate] = []
        self._jobs = self._taken = self.at_a_time = 0

    def payload(self, precision: Precision) -> Payload[Any]:
        estimate = self._timing.estimate

        def execute(job: _TimingJob, host: Host) -> list[Result]:
            return [Result({"estimate": estimate(host)})]

        return Payload({}, self._timing.nbytes, lambda _: execute, self._timing.modules, precision)

    def estimate(self) -> Estimate:
        if not self._estimates:
            raise InputError(
                f"No worker became free within {MOST_MINUTES} minutes, so nothing was timed."
                " `ray status` shows what holds the cluster."
            )
        return Estimate.mean(self._estimates)

    @staticmethod
    def limited(limits: Limits) -> Limits:
        return replace(limits, deadline=time.monotonic() + 60 * MOST_MINUTES)

    @property
    def queue(self) -> "DryRun":
        return self

    @property
    def finished(self) -> bool:
        return len(self._estimates) == self._jobs

    @property
    def waiting(self) -> int:
        return self._jobs - self._taken

    def take(self, workers: int) -> _TimingJob | None:
        if not self.waiting:
            return None
        self._taken += 1
        return _TimingJob(self._taken, self._timing.memory)

    def on_tick(self, workers: int) -> None:
        self.at_a_time = min(workers, self._trainings)
        self._jobs = max(self._jobs, self.at_a_time)

    def on_results(self, job: _TimingJob, results: Sequence[Result]) -> None:
        self._estimates.append(results[0].row["estimate"])

    def on_failure(self, job: _TimingJob, error: str) -> None:
        raise InputError(f"A training that was being timed crashed: {error}")

    def on_notice(self, text: str) -> None:
        self._observer.on_notice(text)

    def on_epochs(self, job: _TimingJob, epochs: Sequence[EpochMetrics]) -> None:
        """A timing reports none."""

    def on_snapshot(self, job: _TimingJob, snapshot: Snapshot) -> None:
        """Nor any of these."""

    def snapshot(self, job: _TimingJob) -> None:
        return None

    def has_failed_before(self, job: _TimingJob) -> bool:
        return False
