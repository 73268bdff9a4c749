"""A progress bar for a notebook."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from study.records.rows import BaseRow
from study.runner.progress import Observer, Progress
from study.words import duration


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class NotebookObserver(Observer):
    @contextmanager
    def training(self) -> Iterator[None]:
        # Without ipywidgets, tqdm warns and draws a line of text.
        with warnings.catch_warnings(action="ignore"):
            from tqdm.auto import tqdm

        layout = "{n:,} of {total_fmt} trainings {bar} {elapsed}{postfix}"
        with tqdm(bar_format=layout, file=sys.stdout, mininterval=0.5, miniters=0) as self._bar:
            yield

    def on_tick(self, progress: Progress) -> None:
        left = [f"about {duration(progress.seconds_left)} left"] if progress.seconds_left else []
        best = [f"best: {progress.line(progress.best)}"] if progress.best else []
        self._bar.total = progress.total
        self._bar.set_postfix_str(", ".join([*left, *best]), refresh=False)
        self._bar.update(progress.done - self._bar.n)

    def on_row(self, progress: Progress, row: BaseRow) -> None:
        self.on_tick(progress)
