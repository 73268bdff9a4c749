"""A robustness run's folder."""

from collections.abc import Collection

import pandas as pd

from study.records.rows import TRIALS
from study.records.run import Run
from study.robustness.curves import curve_table, mean_error
from study.robustness.rows import Row, WidthKey


class RobustnessRun(Run[WidthKey, Row]):
    kind = "robustness"
    key = WidthKey
    table_names = (TRIALS, "curves")
    file_pattern = "*/width*-repeat*"

    def merit(self, row: Row) -> float:
        return mean_error(row)

    def tables(self, rows: Collection[Row]) -> dict[str, pd.DataFrame]:
        return {TRIALS: self.frame(rows), "curves": curve_table(rows)}
