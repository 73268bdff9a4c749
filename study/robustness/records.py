"""A robustness run's folder."""

import math
from collections.abc import Collection

import pandas as pd

from study.records.rows import TRIALS, Status
from study.records.run import Run
from study.robustness.curves import curve_table, mean_error
from study.robustness.rows import Row, WidthKey


class RobustnessRun(Run[WidthKey, Row]):
    kind = "robustness"
    key = WidthKey
    table_names = (TRIALS, "curves")
    file_pattern = "*/width*-repeat*"

    def rows(self, journal: str = TRIALS) -> dict[WidthKey, Row]:
        """A crash replaces no finished row, or an added attack could cost a trained network."""
        lines = sorted(self.lines(journal), key=lambda row: row["status"] != Status.FAILED)
        return {WidthKey.of(row): row for row in lines}

    def merit(self, row: Row) -> float:
        return mean_error(row) if row["status"] == Status.OK else math.inf

    def leaves_weights(self, row: Row) -> bool:
        return row.get("saved", super().leaves_weights(row))

    def tables(self, rows: Collection[Row]) -> dict[str, pd.DataFrame]:
        return {TRIALS: self.frame(rows), "curves": curve_table(rows)}
