"""Whether a remedy loses more keys than it gains, or the reverse, by more than chance."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def net_keys(pairs: pd.DataFrame) -> NDArray[np.int64]:
    """Per model, the keys gained less those lost. `pairs` is a part of `regularizer_pairs`.

    A key that needs more than the other side's budget is neither.
    """
    gained = pairs["recovered_remedy"] & ~pairs["recovered"]
    gained &= ~(pairs["effort_remedy"] > pairs["budget"])
    lost = pairs["recovered"] & ~pairs["recovered_remedy"]
    lost &= ~(pairs["effort"] > pairs["budget_remedy"])
    nets = (gained.astype(int) - lost.astype(int)).groupby(pairs["unit"]).sum()
    return np.asarray(nets, dtype=np.int64)


def sign_flip_test(nets: NDArray[np.int64]) -> float:
    """The exact two-sided p-value of the sum, if each model's figure may as well have either sign.

    A model's trainings share its luck, so the signs are those of whole models.

    >>> sign_flip_test(np.array([-11])), sign_flip_test(np.array([-3, -1, -2, 0, -2, -3]))
    (1.0, 0.0625)
    """
    # The distribution of the sum of the positive figures.
    chances = np.ones(1)
    for size in np.abs(nets[nets != 0]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    smaller = min(nets[nets > 0].sum(), -nets[nets < 0].sum())
    return min(2 * math.fsum(chances[: smaller + 1]), 1.0)
