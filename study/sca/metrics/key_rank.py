"""The rank of a whole key, and its likeliest values, from a score per byte and guess."""

import math

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes

_BINS = 1 << 14


def rank_bounds(totals: NDArray[np.float64]) -> tuple[float, float]:
    """log2 of a lower and an upper bound on the whole key's rank, by histogram convolution.

    `totals` holds log-likelihoods shaped (bytes, guesses), and guess 0 is right. A guess's deficit
    is how far it trails its byte's best, and a candidate key's is the sum over its bytes. With D
    the true key's deficit, each byte's deficits up to D are rounded down into bins of D / 2¹⁴.
    Convolving these histograms counts the candidates per bin:

        upper = the candidates in the bins up to D
        lower = 1 + the candidates more than one bin per byte below D

    The histograms span only the candidates that could beat the key, so a strong byte cannot blur
    the weak ones. If D is 0, the bounds are 1 and the number of candidates tied for first place.

    >>> rank_bounds(np.array([[0.0, 1.0], [0.0, -3.0]]))
    (1.0, 1.0)
    """
    deficits = totals.max(axis=1, keepdims=True) - totals
    key_deficit = float(deficits[:, 0].sum())
    if key_deficit == 0:
        return 0.0, float(np.log2((deficits == 0).sum(axis=1)).sum())
    counts = np.zeros(_BINS + 1)
    counts[0] = 1
    for row in deficits:
        previous, counts = counts, np.zeros_like(counts)
        for shift in (row[row <= key_deficit] / key_deficit * _BINS).astype(int):
            counts[shift:] += previous[: len(counts) - shift]
    # Rounding down hides less than one bin per byte.
    surely_better = counts[: _BINS - len(totals)].sum()
    return math.log2(1 + surely_better), math.log2(counts.sum())


def likeliest_keys(totals: NDArray[np.float64], count: int) -> Bytes:
    """Key enumeration: the `count` candidates with the highest sum of scores, the best first.

    `totals` is shaped (bytes, guesses), and the result (count, bytes), or shorter if there are
    fewer candidates. Bytes join one at a time, and the best `count` prefixes are kept. That is
    exact, since scores add up: the prefix of a top candidate is a top prefix.

    >>> likeliest_keys(np.array([[0.0, 1.0], [0.0, -3.0]]), 3).tolist()
    [[1, 0], [0, 0], [1, 1]]
    """
    dtype = np.min_scalar_type(totals.shape[1] - 1)
    keys, scores = np.zeros((1, 0), dtype), np.zeros(1)
    for row in totals:
        guesses = np.argsort(-row, kind="stable")
        # The i-th prefix with the j-th guess trails i × j − 1 others.
        reach = np.minimum(count // np.arange(1, len(keys) + 1), len(row))
        prefixes = np.repeat(np.arange(len(keys)), reach)
        places = np.arange(len(prefixes)) - np.repeat(np.cumsum(reach) - reach, reach)
        sums = scores[prefixes] + row[guesses[places]]
        best = np.argsort(-sums, kind="stable")[:count]
        keys = np.column_stack([keys[prefixes[best]], guesses[places[best]].astype(dtype)])
        scores = sums[best]
    return keys
