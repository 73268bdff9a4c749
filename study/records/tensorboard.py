"""TensorBoard events, written by the driver with no threads and no files kept open."""

import math
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

Point = tuple[int, Mapping[str, float | None]]
"""A step, and the values at it. None leaves a gap."""


class Board:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # A file per invocation: one that a kill cut short cannot be appended to.
        self._file_name = f"events.out.tfevents.{time.time_ns()}"

    def add(self, run: str, points: Iterable[Point]) -> None:
        self._write(run, [_scalars(step, values) for step, values in points])

    def add_epochs(self, run: str, epochs: Iterable[Mapping[str, float | None]]) -> None:
        """A first epoch replaces what an earlier attempt left."""
        points = [
            (int(each["epoch"] or 0), {f"epoch/{key}": each[key] for key in each if key != "epoch"})
            for each in epochs
        ]
        if points[0][0] == 1:
            self.restart(run)
        self.add(run, points)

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


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _scalars(step: int, values: Mapping[str, float | None]) -> Any:
    present = [
        Summary.Value(tag=tag, simple_value=value)
        for tag, value in values.items()
        if value is not None
    ]
    return Event(step=step, summary=Summary(value=present))
