"""TensorBoard events, written by the driver with no threads and no files kept open."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Generic

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from study.records.rows import EpochMetrics, K, R

Point = tuple[int, Mapping[str, float | None]]
"""A step, and the values at it. None leaves a gap."""


class Board(ABC, Generic[K, R]):
    """Shows each training's epochs, and series of finished rows. A study says which."""

    def __init__(self, folder: Path, stored: Iterable[R]) -> None:
        self._folder = folder
        # A file per invocation: one that a kill cut short cannot be appended to.
        self._file_name = f"events.out.tfevents.{time.time_ns()}"
        self._series: dict[str, dict[int, R]] = defaultdict(dict)
        for row in stored:
            if place := self.place(row):
                self._series[place[0]][place[1]] = row

    @abstractmethod
    def epochs_run(self, key: K) -> str:
        """The name under which a training's epochs are shown."""

    @abstractmethod
    def place(self, row: R) -> tuple[str, int] | None:
        """The series that the row is a point of, and its step there. None if it is not shown."""

    @abstractmethod
    def values(self, row: R) -> Mapping[str, float]:
        """The scalars of the row's point, by tag."""

    def hyperparameters(self, row: R) -> Mapping[str, Any] | None:
        """What the HParams tab shows of the row's series, if anything."""
        return None

    def add_row(self, row: R) -> None:
        """A series' rows finish in any order, so all of it is written anew."""
        if place := self.place(row):
            name, rows = place[0], self._series[place[0]]
            rows[place[1]] = row
            self.restart(name, self.hyperparameters(row))
            self.add(name, [(step, self.values(rows[step])) for step in sorted(rows)])

    def add(self, run: str, points: Iterable[Point]) -> None:
        self._write(run, [_scalars(step, values) for step, values in points])

    def add_epochs(self, key: K, reports: Iterable[EpochMetrics]) -> None:
        """A first epoch replaces what an earlier attempt left."""
        points = [
            (
                int(each["epoch"] or 0),
                {f"epoch/{name}": each[name] for name in each if name != "epoch"},
            )
            for each in reports
            if "epoch" in each
        ]
        if points and points[0][0] == 1:
            self.restart(self.epochs_run(key))
        if points:
            self.add(self.epochs_run(key), points)

    def restart(self, run: str, hyperparameters: Mapping[str, Any] | None = None) -> None:
        """Makes TensorBoard drop the run's earlier points."""
        events = [Event(step=0, session_log=SessionLog(status=SessionLog.START))]
        if hyperparameters is not None:
            events.append(Event(summary=hparams_pb(dict(hyperparameters), trial_id=run)))
        self._write(run, events)

    def _write(self, run: str, events: list[Any]) -> None:
        path = self._folder / run / self._file_name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            events = [Event(file_version="brain.Event:2"), *events]
        with path.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                event.wall_time = time.time()
                writer.write(event.SerializeToString())


def _scalars(step: int, values: Mapping[str, float | None]) -> Any:
    present = [Summary.Value(tag=k, simple_value=v) for k, v in values.items() if v is not None]
    return Event(step=step, summary=Summary(value=present))
