"""A study as the engine sees it: each result goes to the board, the journal and the observer."""

import time
from collections.abc import Sequence
from typing import Any

from study import __version__
from study.records.rows import EpochMetrics, Result, Status
from study.records.writer import RunWriter
from study.runner.contract import Job, Queue, Study
from study.runner.progress import Observer, Progress

_TABLE_SECONDS = 30.0


class Recorder:
    def __init__(
        self, study: Study[Any, Any], queue: Queue, writer: RunWriter[Any, Any], observer: Observer
    ) -> None:
        self.queue, self._study, self._writer, self._observer = queue, study, writer, observer
        self._board = study.open_board(writer.rows.values())
        self._progress = Progress(study, queue, writer.rows.values())
        self._tables_written_at = -_TABLE_SECONDS

    def on_epochs(self, job: Job, epochs: Sequence[EpochMetrics]) -> None:
        self._board.add_epochs(job.key, epochs)
        self._progress.advance(job, epochs[-1])

    def on_results(self, job: Job, results: Sequence[Result]) -> None:
        results = self._study.complete(job, results)
        for each in results:
            self._board.add_row(each.row)
            self._writer.add(each)
        # Only now is it settled which weights are kept, and the queue reads them.
        for each in results:
            self.queue.record(each.row)
        self._progress.record(job, row := self._writer.rows[job.key])
        self._observer.on_row(self._progress, row)
        if time.monotonic() - self._tables_written_at > _TABLE_SECONDS:
            self._writer.write_tables()
            self._tables_written_at = time.monotonic()

    def on_failure(self, job: Job, error: str) -> None:
        row = {"status": Status.FAILED.value, "error": error, "release": __version__}
        self.on_results(job, [Result(row)])

    def on_tick(self, workers: int) -> None:
        self._progress.workers = workers
        self._observer.on_tick(self._progress)
