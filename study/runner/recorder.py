"""A study as the engine sees it: each result goes to the board, the journal and the observer."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from study import __version__
from study.engine.contract import Job
from study.records.rows import TRIALS, EpochMetrics, Result, Status
from study.runner.contract import AnyStudy, Queue
from study.runner.progress import Observer, Progress
from study.training.snapshots import Snapshot

_TABLE_SECONDS = 30.0


class Recorder:
    def __init__(self, study: AnyStudy, queue: Queue, observer: Observer) -> None:
        self.study, self.queue, self.observer = study, queue, observer
        self.writer = study.open_writer()
        rows, has_events = self.writer.rows, study.run.has_events()
        self._board = study.board(study.run.tensorboard_path, rows.values() if has_events else ())
        self._progress = Progress(study, queue, rows.values())
        self._tables_written_at = -_TABLE_SECONDS
        if not has_events:
            self._restore_board()

    def _restore_board(self) -> None:
        """Writes lost TensorBoard events again, from the rows and their curves."""
        for key, row in self.writer.rows.items():
            if row["journal"] == TRIALS and (lists := self.study.run.curves(key).get("epochs")):
                epochs = zip(*lists.values(), strict=True)
                self._board.add_epochs(key, (dict(zip(lists, e, strict=True)) for e in epochs))
            self._board.add_row(row)

    @contextmanager
    def keeping_tables(self) -> Iterator[None]:
        """However the work ends, the tables catch up with the journals."""
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self.writer.write_tables()
            raise
        self.writer.write_tables()

    def on_epochs(self, job: Job, epochs: Sequence[EpochMetrics]) -> None:
        self._board.add_epochs(job.key, epochs)
        self._progress.advance(job, epochs[-1])

    def on_results(self, job: Job, results: Sequence[Result]) -> None:
        results = self.study.complete(job, results)
        for each in results:
            self._board.add_row(each.row)
            self.writer.add(each)
        # Only now is it settled which weights are kept, and the queue reads them.
        for each in results:
            self.queue.record(each.row)
        self._progress.record(job, row := self.writer.rows[job.key])
        if row["status"] != Status.FAILED:
            self.study.snapshots.remove(job)
        self.observer.on_row(self._progress, row)
        if time.monotonic() - self._tables_written_at > _TABLE_SECONDS:
            self.writer.write_tables()
            self._tables_written_at = time.monotonic()

    def on_failure(self, job: Job, error: str) -> None:
        row = {"status": Status.FAILED.value, "error": error, "release": __version__}
        self.on_results(job, [Result(row)])

    def has_failed_before(self, job: Job) -> bool:
        return job.key in self.writer.rows and self.writer.rows[job.key]["status"] == Status.FAILED

    def on_snapshot(self, job: Job, snapshot: Snapshot) -> None:
        self.study.snapshots.write(job, snapshot)

    def snapshot(self, job: Job) -> Snapshot | None:
        return self.study.snapshots.read(job)

    def on_notice(self, text: str) -> None:
        self.observer.on_notice(text)

    def on_tick(self, workers: int) -> None:
        self._progress.workers = workers
        self.observer.on_tick(self._progress)
