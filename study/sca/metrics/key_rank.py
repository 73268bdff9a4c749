"""The rank of a whole key, and its likeliest values, from a score per byte and guess."""

import math

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes

_BINS = 1 << 14


def rank_bounds(totals: NDArray[np.float64]) -> tuple[float, float]:
    """log2 of a lower and an upper bound on the key's rank, by histogram convolution.

    `totals` holds log-likelihoods shaped (bytes, guesses), and guess 0 is right. The histograms
    span only the candidates that could beat the key, so a strong byte cannot blur the weak ones.

    >>> rank_bounds(np.array([[0.0, 1.0], [0.0, -3.0]]))
    (1.0, 1.0)
    """
    deficits = totals.max(axis=1, keepdims=True) - totals
    own = float(deficits[:, 0].sum())
    if own == 0:
        return 0.0, float(np.log2((deficits == 0).sum(axis=1)).sum())
    counts = np.zeros(_BINS + 1)
    counts[0] = 1
    for row in deficits:
        previous, counts = counts, np.zeros_like(counts)
        for shift in (row[row <= own] / own * _BINS).astype(int):
            counts[shift:] += previous[: len(counts) - shift]
    # Rounding down hides less than one bin per byte.
    surely_better = counts[: _BINS - len(totals)].sum()
    return math.log2(1 + surely_better), math.log2(counts.sum())


def likeliest_keys(totals: NDArray[np.float64], count: int) -> Bytes:
    """The best `count` combinations of guesses, shaped (count, bytes), the best first."""
    keys, scores = np.zeros((1, 0), np.uint8), np.zeros(1)
    for row in totals:
        guesses = np.argsort(-row, kind="stable")
        # The i-th prefix with the j-th guess trails i × j − 1 others.
        reach = np.minimum(count // np.arange(1, len(keys) + 1), len(row))
        prefixes = np.repeat(np.arange(len(keys)), reach)
        places = np.arange(len(prefixes)) - np.repeat(np.cumsum(reach) - reach, reach)
        sums = scores[prefixes] + row[guesses[places]]
        best = np.argsort(-sums, kind="stable")[:count]
        keys = np.column_stack([keys[prefixes[best]], guesses[places[best]].astype(np.uint8)])
        scores = sums[best]
    return keys
