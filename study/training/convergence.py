"""Whether a training was still improving when it ended."""

import math
from collections.abc import Sequence
from statistics import fmean


def late_fall(losses: Sequence[float]) -> float | None:
    """By what share the last quarter of the epochs has a lower mean loss than the one before.

    >>> late_fall([9, 8, 7, 6, 5, 3, 3, 3]), late_fall([4, 4]), late_fall([4])
    (0.25, 0.0, None)
    """
    if len(losses) < 2:
        return None
    quarter = max(len(losses) // 4, 1)
    before, last = fmean(losses[-2 * quarter : -quarter]), fmean(losses[-quarter:])
    return 1 - last / before if before > 0 and math.isfinite(before + last) else None
