"""A side-channel study as the engine sees it: each result goes to the journal, board and screen."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

from study import __version__
from study.cli.board import StudyBoard
from study.cli.progress import StudyProgress
from study.engine.contract import EpochMetrics
from study.protocol.campaign import Campaign
from study.protocol.plan import Plan
from study.protocol.trainer import Labels
from study.protocol.training import Training
from study.records.rows import Result, Status
from study.records.writer import RunWriter

_TABLE_SECONDS = 30.0


class SideChannelWork:
    def __init__(
        self,
        plan: Plan,
        labels: Labels,
        campaign: Campaign,
        writer: RunWriter,
        progress: StudyProgress,
    ) -> None:
        self._campaign, self._writer, self._progress = campaign, writer, progress
        self._board = StudyBoard(plan.run.tensorboard_path, writer.rows.values())
        self._context = {
            (subject.space.name, size): {
                "search": plan.settings.search.value,
                "simulated": plan.data.simulated,
                "leakage": str(subject.target.leakage),
                "classes": subject.target.classes,
                "shared_key": labels.by_space[subject.space.name].shares_key(size),
                "attack_traces": labels.sets.attack_traces,
                "attack_sets": labels.sets.sets,
                "selection_sets": labels.sets.selection_sets,
            }
            for subject in plan.subjects
            for size in plan.settings.sizes
        }
        self._table_written_at = -_TABLE_SECONDS

    @property
    def finished(self) -> bool:
        return self._campaign.finished

    @property
    def waiting(self) -> int:
        return self._campaign.waiting

    def take(self, workers: int) -> Training | None:
        return self._campaign.take(workers)

    def on_epochs(self, training: Training, epochs: Sequence[EpochMetrics]) -> None:
        self._board.add_epochs(training.key, epochs)
        self._progress.on_epoch(training, int(epochs[-1]["epoch"] or 0))

    def on_result(self, training: Training, result: Result) -> None:
        key = training.key
        row: dict[str, Any] = {
            **training.columns,
            **self._context[key.space, key.profiling_size],
            "error": None,
            **result.row,
        }
        self._board.add_row(row)
        self._writer.add(dataclasses.replace(result, row=row))
        self._campaign.record(row)
        self._progress.on_row(training, row)
        if time.monotonic() - self._table_written_at > _TABLE_SECONDS:
            self._writer.write_table()
            self._table_written_at = time.monotonic()

    def on_failure(self, training: Training, error: str) -> None:
        row = {"status": Status.FAILED.value, "error": error, "release": __version__}
        self.on_result(training, Result(row))

    def on_tick(self, workers: int) -> None:
        self._progress.refresh(workers)
