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
from study.protocol.campaign import Campaign
from study.protocol.plan import Plan
from study.protocol.training import Training
from study.records.rows import Row, RowKey, Status
from study.sca.scores import Score, better_score, selection_merit, selection_sets
from study.sca.verdict import describe_training

_REFRESH_SECONDS = 0.5
_WARM_UP_SECONDS = 20.0
"""Of training, before the time left is worth showing."""


class StudyProgress:
    def __init__(
        self, console: Console, plan: Plan, campaign: Campaign, stored: Collection[Row]
    ) -> None:
        self._console, self._campaign = console, campaign
        spaces = {subject.space.name for subject in plan.subjects}
        own = [row for row in stored if row["space"] in spaces and row["status"] != Status.FAILED]
        self._done = len(own)
        self._best = min(
            (row for row in own if row["status"] == Status.OK), key=selection_merit, default=None
        )
        self._cost_done = self._seconds_done = 0.0
        self._cost_in_flight: dict[RowKey, float] = {}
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

    def on_epoch(self, training: Training, epoch: int) -> None:
        share = epoch / training.configuration.recipe.epochs
        self._cost_in_flight[training.key] = share * training.cost

    def on_row(self, training: Training, row: Row) -> None:
        self._done += 1
        self._cost_in_flight.pop(training.key, None)
        if row["status"] == Status.OK:
            self._cost_done += training.cost
            self._seconds_done += row["seconds"]
            self._best = min(self._best or row, row, key=selection_merit)
        if not self._console.is_terminal:
            best = ", the best so far" if row is self._best else ""
            line = f"[{self._count()}] {describe_training(row)}: {_outcome(row)}{best}."
            self._console.print(f"{line} {self._time_left()}".strip())

    def refresh(self, workers: int) -> None:
        if workers != self._workers and not self._console.is_terminal:
            self._console.print(f"Training {workers} at a time.")
        self._workers = workers
        if self._console.is_terminal and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._live.update(self._render(), refresh=True)

    def _render(self) -> Group:
        total = self._done + self._campaign.outlook().trainings
        line = Table.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(total, self._done, width=24),
            Text(f"{self._count()} trainings, {self._workers} at a time. {self._time_left()}"),
        )
        best = (
            f"{describe_training(self._best)}: {_outcome(self._best)}" if self._best else "none yet"
        )
        return Group(line, Text(f"Best so far: {best}"))

    def _count(self) -> str:
        return f"{self._done:,}/{self._done + self._campaign.outlook().trainings:,}"

    def _time_left(self) -> str:
        if self._seconds_done < _WARM_UP_SECONDS or self._campaign.finished:
            return ""
        outlook = self._campaign.outlook()
        cost_left = max(outlook.cost - sum(self._cost_in_flight.values()), 0)
        parallel = max(min(self._workers, outlook.trainings), 1)
        return (
            f"About {duration(cost_left * self._seconds_done / self._cost_done / parallel)} left."
        )


def _outcome(row: Row) -> str:
    """On the selection sets, like everything that is shown before the verdict."""
    if row["status"] != Status.OK:
        return str(row["status"])
    score = better_score(row)
    sets = selection_sets(row, score)
    figure = f"GE {sets.ge:.1f}" if sets.tn is None else f"TN {sets.tn_text()}"
    return figure if score is Score.LIKELIHOOD else f"{figure} ({score})"
