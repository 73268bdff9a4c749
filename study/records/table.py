"""The trial dataframe, derived from the journal."""

from collections.abc import Iterable

import pandas as pd

from study.records.files import write_atomically
from study.records.rows import Row, RowKey
from study.records.run import Run

# Null in every row when no key is recovered, which must not change their type.
_NULLABLE_NUMBERS = ("tn", "tn_posterior", "strength", "halfway_pi")


def trials_frame(rows: Iterable[Row]) -> pd.DataFrame:
    """One row per training, sorted by key."""
    # Failed trainings have the fewest columns, so the fullest row sets the column order.
    records = sorted((dict(row) for row in rows), key=len, reverse=True)
    if not records:
        return pd.DataFrame(columns=list(RowKey._fields))
    frame = pd.DataFrame(records).sort_values(list(RowKey._fields), ignore_index=True)
    return frame.astype({name: float for name in _NULLABLE_NUMBERS if name in frame})


def write_table(run: Run, rows: Iterable[Row]) -> None:
    write_atomically(run.table_path, trials_frame(rows).to_parquet(index=False))
