"""How the learning rate moves from a training's first step to its last."""

from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Rates = NDArray[np.float64]

_CYCLE_PROGRESS, _CYCLE_SHARES = (0, 0.4, 0.8, 1), (0.1, 1, 0.1, 0.001)


class Schedule(StrEnum):
    CONSTANT = "constant"
    ONE_CYCLE = "one_cycle"
    """Zaid's: in straight lines up and down again over 80% of the steps, then nearly to 0."""
    COSINE = "cosine"

    def shares(self, progress: NDArray[np.float64]) -> Rates:
        """Of the peak rate, once these shares of all steps have been taken.

        >>> Schedule.ONE_CYCLE.shares(np.array([0, 0.2, 0.4, 1])).tolist()
        [0.1, 0.55, 1.0, 0.001]
        """
        if self is Schedule.ONE_CYCLE:
            return np.interp(progress, _CYCLE_PROGRESS, _CYCLE_SHARES)
        if self is Schedule.COSINE:
            return np.asarray((1 + np.cos(np.pi * progress)) / 2)
        return np.ones_like(progress)
