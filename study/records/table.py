"""Dataframes of journal rows."""

from collections.abc import Iterable, Sequence

import pandas as pd

from study.records.rows import Row

# Null in every row when no key is recovered, which must not change their type.
_NULLABLE_NUMBERS = ("tn", "tn_posterior", "strength", "halfway_pi")


def rows_frame(rows: Iterable[Row], keys: Sequence[str]) -> pd.DataFrame:
    """Sorted by these columns."""
    # Failed trainings have the fewest columns, so the fullest row sets the column order.
    records = sorted((dict(row) for row in rows), key=len, reverse=True)
    if not records:
        return pd.DataFrame(columns=list(keys))
    frame = pd.DataFrame(records).sort_values(list(keys), ignore_index=True)
    return frame.astype({name: float for name in _NULLABLE_NUMBERS if name in frame})
