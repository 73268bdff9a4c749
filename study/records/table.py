"""Dataframes of journal rows."""

from collections.abc import Iterable, Sequence

import pandas as pd

from study.records.rows import Columns, stored_columns


def rows_frame(
    rows: Iterable[Columns], keys: Sequence[str], numbers: Iterable[str] = ()
) -> pd.DataFrame:
    """Sorted by `keys`. The columns in `numbers` stay floats, even if null in every row."""
    # Failed trainings have the fewest columns, so the fullest row sets the column order.
    records = sorted(map(stored_columns, rows), key=len, reverse=True)
    if not records:
        return pd.DataFrame(columns=list(keys))
    frame = pd.DataFrame(records).sort_values(list(keys), ignore_index=True)
    return frame.astype({name: float for name in numbers if name in frame})
