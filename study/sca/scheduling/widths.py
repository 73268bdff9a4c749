"""One configuration at every width, size and seed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from study.records.rows import Status
from study.runner.estimate import Outlook
from study.sca.metrics.scores import is_attacked, selection_merit
from study.sca.planning.settings import Settings
from study.sca.planning.widths import WidthExperiment
from study.sca.rows import BASELINE, UNPROFILED, Row, RowKey
from study.sca.scheduling.jobs import Job
from study.sca.scheduling.schedule import SpaceSchedule


class WidthSchedule(SpaceSchedule):
    """Nothing is screened, and no result leads to more work."""

    experiment: WidthExperiment

    def __init__(self, experiment: WidthExperiment, settings: Settings) -> None:
        super().__init__(experiment, settings)
        self.settings = replace(self.settings, models=0, screen_size=UNPROFILED)
        self.has_begun = False
        self._drawn = self.draw(0) if experiment.space.is_one_model else None
        self._candidates: dict[RowKey, Row] = {}
        typical = self._trainings(self._drawn or self.draw(0))
        self._whole = Outlook(len(typical), sum(each.cost for each in typical))

    def resume(self, rows: Iterable[Row]) -> list[Job]:
        """A sweep keeps its configuration, even if the run has found a better one since."""
        for row in rows:
            self._drawn = self.experiment.space.drawn_in(row)
            if row["status"] != Status.FAILED:
                self._known.add(RowKey.of(row))
        return []

    def record(self, row: Row) -> list[Job]:
        return []

    def consider(self, row: Row) -> None:
        """Takes a row of the space that it follows."""
        has_width = row.get("dense_layers") != 0
        if row["variant"] == BASELINE and is_attacked(row) and has_width:
            self._candidates[RowKey.of(row)] = row

    @property
    def knows_configuration(self) -> bool:
        return self._drawn is not None

    def begin(self) -> list[Job]:
        """Without a configuration so far, it takes the best candidate's, on the selection sets."""
        self.has_begun, rows = True, self._candidates
        if not self._drawn and rows:
            best = min(rows, key=lambda key: (selection_merit(rows[key]), key))
            self._drawn = self.experiment.space.drawn_in(rows[best])
        return self._new(self._trainings(self._drawn)) if self._drawn else []

    def outlook(self) -> Outlook:
        """Of the work that waits for a configuration."""
        return Outlook(0, 0.0) if self.has_begun else self._whole

    def _trainings(self, drawn: dict[str, Any]) -> list[Job]:
        widths, at_width = self.experiment.widths, self.experiment.at_width
        return [job for width in widths for job in self.sweep_of(width, at_width(drawn, width))]
