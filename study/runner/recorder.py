"""A study as the engine sees it: each result goes to the journal, the board and the screen."""

import time
from collections.abc import Sequence
from typing import Any

from study import __version__
from study.cli.progress import StudyProgress
from study.records.rows import EpochMetrics, Result, Status
from study.records.writer import RunWriter
from study.runner.contract import Job, Queue, Study

_TABLE_SECONDS = 30.0


class StudyWork:
    def __init__(
        self, study: Study, queue: Queue, writer: RunWriter[Any], progress: StudyProgress
    ) -> None:
        self._study, self._queue, self._writer, self._progress = study, queue, writer, progress
        self._board = study.open_board(writer.rows.values())
        self._tables_written_at = -_TABLE_SECONDS

    @property
    def finished(self) -> bool:
        return self._queue.finished

    @property
    def waiting(self) -> int:
        return self._queue.waiting

    def take(self, workers: int) -> Job | None:
        job: Job | None = self._queue.take(workers)
        return job

    def on_epochs(self, training: Job, epochs: Sequence[EpochMetrics]) -> None:
        self._board.add_epochs(training.key, epochs)
        self._progress.on_progress(training, training.share_done(epochs[-1]))

    def on_result(self, training: Job, result: Result) -> None:
        results = self._study.complete(training, result)
        for each in results:
            self._board.add_row(each.row)
            self._writer.add(each)
        # Only now is it settled which weights are kept, and the queue reads them.
        for each in results:
            self._queue.record(each.row)
        self._progress.on_row(training, results[-1].row)
        if time.monotonic() - self._tables_written_at > _TABLE_SECONDS:
            self._writer.write_tables()
            self._tables_written_at = time.monotonic()

    def on_failure(self, training: Job, error: str) -> None:
        row = {"status": Status.FAILED.value, "error": error, "release": __version__}
        self.on_result(training, Result(row))

    def on_tick(self, workers: int) -> None:
        self._progress.refresh(workers)
