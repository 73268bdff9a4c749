"""Whether a training was still improving when it ended."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, pstdev

_STANDARD_ERRORS = 2


def late_fall(losses: Sequence[float]) -> float | None:
    """By what share the last quarter of the epochs has a lower mean loss than the one before.

    It is 0 for a rise, and for a fall within the noise from epoch to epoch. A slow learner's fall
    is tiny but steady, so its size alone would not tell it from a plateau.

    >>> late_fall([8, 7, 6, 5, 4.5, 3.5, 3.25, 2.75]), late_fall([9, 8, 7, 6, 5, 3, 5, 2.5])
    (0.25, 0.0)
    """
    if len(losses) < 2 or not all(map(math.isfinite, losses)):
        return None
    quarter = max(len(losses) // 4, 1)
    before, last = fmean(losses[-2 * quarter : -quarter]), fmean(losses[-quarter:])
    steps = [second - first for first, second in pairwise(losses[-max(2 * quarter, 3) :])]
    error = pstdev(steps) / math.sqrt(quarter)
    return 1 - last / before if before - last > _STANDARD_ERRORS * error else 0.0
