"""Correlation power analysis (CPA): each guess's best correlation, and the key's rank as it grows.

Guess 0 is the key. The method is that of Brier, Clavier and Olivier, CHES 2004.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel
from study.sca.metrics.scores import RECOVERED_BELOW

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]

_BATCH_VALUES = 1 << 19
_CONSTANT_BELOW = 1e-5
"""A variance this small beside the mean square is rounding."""
_TIED_WITHIN = 1e-6

_FIRST_CHECKPOINT = 3
_CHECKPOINT_RATIO = 1.2
_FAR_AHEAD = 2.5
"""In standard errors of a correlation. The key hardly ever falls back from such a lead."""
_MOST_ORDERS = 100
_FEWEST_ORDERS = 20
_CHECKPOINT_COST = 64
"""Ranking the guesses takes about as long as adding this many traces."""
_PASSES, _MOST_VALUES = 14, 3e8
"""Further orders stop at the work of this many passes over the pool, or of this many values."""


@dataclass(frozen=True)
class Pool:
    """Traces of one key, and what each guess predicts of them. They need not fit in memory."""

    count: int
    samples: int
    guesses: int
    traces: Callable[[Rows], Floats]
    """These rows, roughly standardised, shaped (rows, samples)."""
    predictions: Callable[[Rows], Floats]
    """Their modelled leakage, roughly centred, shaped (rows, guesses)."""

    def batches(self, rows: Rows) -> Iterator[Rows]:
        step = max(_BATCH_VALUES // max(self.samples, self.guesses), 256)
        return (rows[start : start + step] for start in range(0, len(rows), step))


class RunningCorrelation:
    """Pearson's r of each sample x with each guess's prediction h, over the n traces so far.

    r = (Σxh − Σx Σh / n) / √((Σx² − (Σx)² / n) (Σh² − (Σh)² / n)),  or 0 if either is constant
    """

    def __init__(self, pool: Pool) -> None:
        self._pool, self.count = pool, 0
        self._products = np.zeros((pool.samples, pool.guesses), np.float32)
        self._of_traces = np.zeros((2, pool.samples))
        self._of_predictions = np.zeros((2, pool.guesses))

    def add(self, rows: Rows) -> None:
        for batch in self._pool.batches(rows):
            traces, predictions = self._pool.traces(batch), self._pool.predictions(batch)
            self._products += traces.T @ predictions
            _add_powers(self._of_traces, traces)
            _add_powers(self._of_predictions, predictions)
        self.count += len(rows)

    def correlations(self) -> Floats:
        """Shaped (samples, guesses)."""
        sums = self._of_traces, self._of_predictions
        centred = self._products - np.outer(sums[0][0], sums[1][0]) / self.count
        scales = np.outer(*(_inverse_norms(each, self.count) for each in sums))
        return np.asarray(centred * scales, np.float32)

    def peaks(self) -> Floats:
        """Each guess's score: its largest |r| over all samples."""
        return _peaks(self._products, self._of_traces, self._of_predictions, self.count)


@kernel
def _add_powers(sums: NDArray[np.float64], values: Floats) -> None:
    """Adds each column's sum to sums[0], and the sum of its squares to sums[1]."""
    firsts, seconds = sums[0], sums[1]
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = np.float64(values[row, column])
            firsts[column] += value
            seconds[column] += value * value


@kernel
def _inverse_norms(sums: NDArray[np.float64], count: int) -> Floats:
    inverses = np.zeros(sums.shape[1], np.float32)
    for column in range(len(inverses)):
        scatter = sums[1, column] - sums[0, column] ** 2 / count
        if scatter > _CONSTANT_BELOW * sums[1, column]:
            inverses[column] = 1 / math.sqrt(scatter)
    return inverses


@kernel
def _peaks(
    products: Floats, of_traces: NDArray[np.float64], of_guesses: NDArray[np.float64], count: int
) -> Floats:
    scales, totals = _inverse_norms(of_traces, count), of_guesses[0].astype(np.float32)
    peaks = np.zeros(len(totals), np.float32)
    for sample in range(len(products)):
        mean, scale = np.float32(of_traces[0, sample] / count), scales[sample]
        for guess in range(len(totals)):
            value = abs(products[sample, guess] - mean * totals[guess]) * scale
            peaks[guess] = value if value > peaks[guess] else peaks[guess]
    peaks *= _inverse_norms(of_guesses, count)
    return peaks


def rank_among(peaks: Floats) -> float:
    """The key's rank from 1. Guesses that tie, up to rounding, share their mean rank.

    >>> rank_among(np.array([0.5, 0.5, 0.7, 0.1], np.float32))
    2.5
    """
    gaps = peaks - peaks[0]
    beaten = np.count_nonzero(gaps < -_TIED_WITHIN) + np.count_nonzero(gaps <= _TIED_WITHIN)
    return len(peaks) + 0.5 - int(beaten) / 2


class RankCurve(NamedTuple):
    traces: Rows
    ge: NDArray[np.float64]
    """The key's mean rank after that many traces."""

    @property
    def traces_needed(self) -> int | None:
        """As `ranking.traces_needed`, with log(GE − 1) taken as a line between two checkpoints.

        >>> RankCurve(np.array([1, 100, 120, 140]), np.array([128.5, 5, 1.25, 1])).traces_needed
        111
        """
        last = int(np.flatnonzero(self.ge >= RECOVERED_BELOW).max(initial=0))
        if last == len(self.ge) - 1:
            return None
        before, after = np.log(np.maximum(self.ge[last : last + 2] - 1, 1 / _MOST_ORDERS))
        start, stop = self.traces[last : last + 2]
        share = max(before, 0) / (before - after) if before > after else 0
        return int(start + share * (stop - start) + 1e-9) + 1


def rank_curve(pool: Pool, final_rank: float, generator: np.random.Generator) -> RankCurve:
    """Guessing entropy (GE) over random orders of the pool, at checkpoints 20% apart.

    Every order ends at `final_rank`, the key's on the whole pool. If that counts as recovered,
    there are 20 to 100 orders, and each stops once the key is far ahead. If not, there is no TN to
    measure, and as few as one draw the curve.
    """
    counts, is_recovered = _checkpoints(pool.count), final_rank < RECOVERED_BELOW
    whole_pass = pool.count + _CHECKPOINT_COST * len(counts)
    allowed = min(_PASSES * whole_pass, _MOST_VALUES / pool.samples) / (1 if is_recovered else 4)
    orders: list[list[float]] = []
    while len(orders) < (_MOST_ORDERS if allowed > 0 else _FEWEST_ORDERS * is_recovered):
        order, running, ranks = generator.permutation(pool.count), RunningCorrelation(pool), []
        for count in counts[:-1]:
            running.add(order[running.count : count])
            ranks.append(rank_among(peaks := running.peaks()))
            if is_recovered and ranks[-1] == 1 and _is_far_ahead(peaks, count):
                break
        allowed -= running.count + _CHECKPOINT_COST * len(ranks)
        orders.append(ranks + [final_rank] * (len(counts) - len(ranks)))
    chance = (pool.guesses + 1) / 2
    return RankCurve(np.r_[1, counts], np.r_[chance, np.mean(orders, axis=0)])


def _checkpoints(count: int) -> Rows:
    first = min(_FIRST_CHECKPOINT, count)
    steps = math.ceil(math.log(count / first, _CHECKPOINT_RATIO))
    return np.unique(np.geomspace(first, count, steps + 1).round().astype(np.int64))


def _is_far_ahead(peaks: Floats, count: int) -> bool:
    """By Fisher's z: atanh(r) has a standard error of 1 / √(n − 3)."""
    key, rival = (math.atanh(min(float(r), 0.99)) for r in (peaks[0], peaks[1:].max()))
    return (key - rival) * math.sqrt(max(count - 3, 0)) > _FAR_AHEAD
