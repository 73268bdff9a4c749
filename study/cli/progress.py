"""A progress bar with the time left and the best model so far; plain lines when piped."""

import time
from collections.abc import Collection
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from study.cli.messages import duration
from study.records.rows import Method, Row, Status, is_auxiliary
from study.runner.contract import Job, Queue, Study

_REFRESH_SECONDS = 0.5
_WARM_UP_SECONDS = 20.0
"""Of training, before the time left is worth showing."""


class StudyProgress:
    def __init__(
        self, console: Console, study: Study, queue: Queue, stored: Collection[Row]
    ) -> None:
        self._console, self._study, self._queue = console, study, queue
        own = [r for r in stored if r["space"] in study.spaces and r["status"] != Status.FAILED]
        self._done = sum(not is_auxiliary(row) for row in own)
        self._best = min(filter(_can_be_best, own), key=study.merit, default=None)
        self._cost_done = self._seconds_done = 0.0
        self._cost_in_flight: dict[object, float] = {}
        self._workers = 0
        self._refreshed_at = 0.0
        self._live = Live(
            Text("Starting Ray…"), console=console, auto_refresh=False, transient=True
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def on_progress(self, training: Job, share: float) -> None:
        self._cost_in_flight[training.key] = share * training.cost

    def on_row(self, training: Job, row: Row) -> None:
        self._done += not is_auxiliary(row)
        self._cost_in_flight.pop(training.key, None)
        if row["status"] == Status.OK:
            self._cost_done += training.cost
            self._seconds_done += row["seconds"]
        if _can_be_best(row):
            self._best = min(self._best or row, row, key=self._study.merit)
        if not self._console.is_terminal:
            best = ", the best so far" if row is self._best else ""
            line = f"[{'side' if is_auxiliary(row) else self._count()}] {self._line(row)}{best}."
            self._console.print(f"{line} {self._time_left()}".strip())

    def refresh(self, workers: int) -> None:
        if workers != self._workers and not self._console.is_terminal:
            self._console.print(f"Training {workers} at a time.")
        self._workers = workers
        if self._console.is_terminal and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._live.update(self._render(), refresh=True)

    def _render(self) -> Group:
        total = self._done + self._queue.outlook().trainings
        ending = "" if total > self._done else ", and now the auxiliary attacks"
        line = Table.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(total, self._done, width=24),
            Text(
                f"{self._count()} trainings{ending}, {self._workers} at a time. {self._time_left()}"
            ),
        )
        best = self._line(self._best) if self._best else "none yet"
        return Group(line, Text(f"Best so far: {best}"))

    def _count(self) -> str:
        return f"{self._done:,}/{self._done + self._queue.outlook().trainings:,}"

    def _time_left(self) -> str:
        if self._seconds_done < _WARM_UP_SECONDS or self._queue.finished:
            return ""
        outlook = self._queue.outlook()
        cost_left = max(outlook.cost - sum(self._cost_in_flight.values()), 0)
        parallel = max(min(self._workers, outlook.trainings), 1)
        return (
            f"About {duration(cost_left * self._seconds_done / self._cost_done / parallel)} left."
        )

    def _line(self, row: Row) -> str:
        outcome = self._study.outcome(row) if row["status"] == Status.OK else row["status"]
        return f"{self._study.describe(row)}: {outcome}"


def _can_be_best(row: Row) -> bool:
    return row["status"] == Status.OK and not Method.of(row).is_control
