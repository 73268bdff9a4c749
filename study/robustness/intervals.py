"""95% intervals that allow for both kinds of luck: the seeds, and the choice of test images.

Each source of noise has its own reach, t(n − 1) × s / √n, and independent reaches add as squares:

    interval = mean ∓ √Σ reach²

That is Banerjee's interval, which keeps its level for normal noise of any sizes. Welch's is
narrower, and misses too often where one narrow network has most of the noise and few seeds.
One seed says nothing of the others, so then the ends are NaN.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from study.reporting.terms import ALPHA

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.mean, f"{name}_low": self.low, f"{name}_high": self.high}


def share_over_seeds(shares: Floats) -> Interval:
    """Of a share per seed, on images that are no sample: the training set."""
    return _share(shares.mean(), _reach(shares))


def share_over_seeds_and_images(values: Floats) -> Interval:
    """Of values from 0 to 1, shaped (seeds, images).

    The images' spread includes two more at either end, as in Agresti and Coull's interval.
    Otherwise a budget that breaks every one of a few images would seem certain to break all.
    """
    if not values.size:
        return Interval(math.nan, math.nan, math.nan)
    by_image = np.append(values.mean(axis=0), [0, 0, 1, 1])
    return _share(values.mean(), math.hypot(_reach(values.mean(axis=1)), _reach(by_image)))


def difference(first: Sequence[Floats], second: Sequence[Floats]) -> Interval:
    """The mean of the second group of widths, less that of the first, paired by image.

    A group has an array per width, shaped (seeds, images). Its widths count alike.
    """
    groups = first, second
    before, after = (np.mean([width.mean(axis=0) for width in each], axis=0) for each in groups)
    of_seeds = (_reach(width.mean(axis=1)) / len(each) for each in groups for width in each)
    mean, reach = (after - before).mean(), math.hypot(_reach(after - before), *of_seeds)
    return Interval(mean, mean - reach, mean + reach)


def _share(mean: float, reach: float) -> Interval:
    return Interval(mean, *np.clip([mean - reach, mean + reach], 0, 1))


def _reach(sample: Floats) -> float:
    if (count := len(sample)) < 2:
        return math.nan
    return _quantile(count - 1) * float(sample.std(ddof=1)) / math.sqrt(count)


@cache
def _quantile(freedom: int) -> float:
    return float(stats.t.isf(ALPHA / 2, freedom))
