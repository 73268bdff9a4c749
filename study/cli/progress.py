"""The plan, and a bar with the time left and the best model so far; plain lines when piped."""

import time
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from study.cli.messages import print_fields
from study.records.rows import TRIALS, BaseRow
from study.runner.contract import PlanLines
from study.runner.progress import Observer, Progress
from study.words import duration

_REFRESH_SECONDS = 0.5


class TerminalObserver(Observer):
    def __init__(self, console: Console) -> None:
        self._console, self._workers, self._refreshed_at = console, 0, 0.0
        self._live = Live(Text("Starting…"), console=console, auto_refresh=False, transient=True)

    def on_plan(self, lines: PlanLines) -> None:
        print_fields(self._console, lines)
        self._console.print()

    def training(self) -> AbstractContextManager[object]:
        return self._live if self._console.is_terminal else nullcontext()

    def on_notice(self, text: str) -> None:
        self._console.print(Text(text, style="yellow"))

    def on_row(self, progress: Progress, row: BaseRow) -> None:
        if not self._console.is_terminal:
            place = _count(progress) if row["journal"] == TRIALS else "auxiliary"
            best = ", the best so far" if row is progress.best else ""
            self._console.print(f"[{place}] {progress.line(row)}{best}.{_time_left(progress)}")

    def on_tick(self, progress: Progress) -> None:
        if progress.workers != self._workers and not self._console.is_terminal:
            self._console.print(f"Training {progress.workers} at a time.")
        self._workers = progress.workers
        if self._console.is_terminal and time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = time.monotonic()
            self._live.update(_bar(progress), refresh=True)


def _bar(progress: Progress) -> Group:
    ending = "" if progress.total > progress.done else ", and now the auxiliary attacks"
    text = (
        f"{_count(progress)} trainings{ending}, {progress.workers} at a time.{_time_left(progress)}"
    )
    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(progress.total, progress.done, width=24), Text(text))
    best = progress.line(progress.best) if progress.best else "none yet"
    return Group(line, Text(f"Best so far: {best}"))


def _count(progress: Progress) -> str:
    return f"{progress.done:,}/{progress.total:,}"


def _time_left(progress: Progress) -> str:
    return "" if (seconds := progress.seconds_left) is None else f" About {duration(seconds)} left."
