"""Test vector leakage assessment (TVLA): Welch's t between two groups of traces, at two orders."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from study.errors import InputError
from study.sca.intake.tvla_groups import Groups, find_groups
from study.traces.source import TraceGroup

Matrix = NDArray[np.float64]

CUSTOMARY_THRESHOLD = 4.5
FALSE_ALARM_RATE = 0.01
ORDERS = (1, 2)

_SAMPLES_PER_PASS = 1 << 20
_VALUES_PER_STEP = 1 << 17
_ROUNDING = 1e-12
"""A variance below this share of its scale is rounding. It is raised to that, so t stays finite."""


@dataclass(frozen=True)
class TTest:
    """One order's test of every sample."""

    order: int
    t: NDArray[np.float32]
    """Welch's t, shaped (samples,). It is positive where the first group has more."""
    thresholds: NDArray[np.float32]
    """The corrected threshold of each sample: `Tvla.threshold`, or more for small groups."""

    @property
    def significant(self) -> NDArray[np.int64]:
        """The samples beyond their corrected threshold."""
        return np.flatnonzero(abs(self.t) > self.thresholds)

    @property
    def leaks(self) -> bool:
        return len(self.significant) > 0

    @property
    def sample(self) -> int:
        """That of the largest |t|, among the significant ones if there are any."""
        among = self.significant if self.leaks else np.arange(len(self.t))
        return int(among[abs(self.t[among]).argmax()])

    @property
    def peak(self) -> float:
        return float(abs(self.t[self.sample]))

    @property
    def beyond_customary(self) -> int:
        """How many samples exceed 4.5."""
        return int((abs(self.t) > CUSTOMARY_THRESHOLD).sum())


@dataclass(frozen=True)
class Tvla:
    groups: Groups
    tests: tuple[TTest, ...]
    """One for each of `ORDERS`."""
    threshold: float
    """The `corrected_threshold` for all samples and orders. Infinite with too few traces."""

    @property
    def leaks(self) -> bool:
        return any(test.leaks for test in self.tests)

    @property
    def is_tested(self) -> bool:
        return math.isfinite(self.threshold)


def tvla(group: TraceGroup) -> Tvla | None:
    """Tests whether two groups of traces differ. None if `find_groups` finds no two.

    With m, s² and n the mean, unbiased variance and size of each group, at every sample:

        t = (m₁ − m₂) / √(s₁² / n₁ + s₂² / n₂)

    The first order tests the samples x, and the second (x − its own group's mean)². It reads the
    traces once, in blocks, and needs no key.
    """
    if (groups := find_groups(group.fields)) is None:
        return None
    count = len(ORDERS) * group.samples
    threshold, z = corrected_threshold(sum(groups.sizes), count), _normal_quantile(count)
    t, factors = np.empty((2, len(ORDERS), group.samples), np.float32)
    for left in range(0, group.samples, _SAMPLES_PER_PASS):
        samples = slice(left, min(left + _SAMPLES_PER_PASS, group.samples))
        t[:, samples], factors[:, samples] = _welch(*_moments(group, groups, samples), z)
    if not np.isfinite(t).all():
        raise InputError("a trace holds NaN or infinity. Remove it.")
    tests = map(TTest, ORDERS, t, factors * np.float32(threshold))
    return Tvla(groups, tuple(tests), threshold)


def corrected_threshold(traces: int, tests: int) -> float:
    """The |t| that any of so many tests on N traces exceeds with at most a 1% chance.

    With z the normal quantile of 1% / (2 × tests), by Bonferroni, it is the t at which the
    correlation of a sample with the group reaches z / √(N − 1):

        threshold = z √((N − 2) / (N − 1 − z²))

    That tends to z, and lies above Student's quantile, which is too low for small groups of coarse
    samples. Where no correlation could be so large, it is infinite.

    >>> [round(corrected_threshold(traces, 2000), 2) for traces in (20, 100, 100_000)]
    [inf, 5.11, 4.57]
    """
    z = _normal_quantile(tests)
    room = traces - 1 - z**2
    return z * math.sqrt((traces - 2) / room) if room > 0 else math.inf


def _normal_quantile(tests: int) -> float:
    return float(stats.norm.isf(FALSE_ALARM_RATE / (2 * tests)))


class _Moments:
    """Sums of the first four powers of one group's samples, measured from its first trace.

    From there an offset costs no precision, and a constant sample is exactly 0.
    """

    def __init__(self, samples: int) -> None:
        self.count, self._origin, self._sums = 0, np.zeros(samples), np.zeros((4, samples))

    def add(self, traces: NDArray[np.generic]) -> None:
        values = traces.astype(np.float64)
        if not self.count and len(values):
            self._origin = values[0].copy()
        values -= self._origin
        squares = values * values
        self.count += len(values)
        self._sums[0] += values.sum(axis=0)
        self._sums[1] += squares.sum(axis=0)
        self._sums[2] += np.einsum("ij,ij->j", squares, values)
        self._sums[3] += np.einsum("ij,ij->j", squares, squares)

    def of_tested_values(self) -> tuple[Matrix, Matrix]:
        """The mean and the unbiased variance of what each order tests, shaped (orders, samples).

        With M₂ and M₄ the central moments, the centred squares have mean M₂ and variance M₄ − M₂².
        """
        mean, raw2, raw3, raw4 = self._sums / self.count
        central2 = raw2 - mean**2
        central4 = raw4 - 4 * mean * raw3 + 6 * mean**2 * raw2 - 3 * mean**4
        variances = np.stack([central2, np.maximum(central4 - central2**2, _ROUNDING * raw4)])
        return np.stack([self._origin + mean, central2]), variances * self.count / (self.count - 1)


def _moments(group: TraceGroup, groups: Groups, samples: slice) -> tuple[_Moments, _Moments]:
    width, position = samples.stop - samples.start, 0
    moments, step = (_Moments(width), _Moments(width)), max(_VALUES_PER_STEP // width, 1)
    for block in group.blocks(samples):
        for part in np.array_split(block, math.ceil(len(block) / step)):
            rows = slice(position, position + len(part))
            for own, members in zip(moments, (groups.first, groups.second), strict=True):
                own.add(part[members[rows]])
            position = rows.stop
    return moments


def _welch(first: _Moments, second: _Moments, z: float) -> tuple[Matrix, Matrix]:
    """Welch's t, and the factor by which its threshold rises. Both are shaped (orders, samples).

    A small group that happens to lack the noise's rare large values seems to vary little, and that
    inflates Welch's t. The factor is the pooled standard error over Welch's, if that exceeds 1, so
    Student's t must pass the threshold too. Between groups of one size the two are equal.

    A group's own mean can be off by z σ / √n, which takes z² σ² / n from its centred squares. On
    samples of two levels that is all their spread, so at second order the pooled variance gains
    (z σ² / n)², with n of the smaller group.
    """
    (mean1, variance1), (mean2, variance2) = first.of_tested_values(), second.of_tested_values()
    n1, n2, difference = first.count, second.count, mean1 - mean2
    floor = _ROUNDING * difference**2 + np.finfo(float).tiny
    welch = np.maximum(variance1 / n1 + variance2 / n2, floor)
    pooled = ((n1 - 1) * variance1 + (n2 - 1) * variance2) / (n1 + n2 - 2) * (1 / n1 + 1 / n2)
    pooled[1] += (z * (n1 * mean1[1] + n2 * mean2[1]) / (n1 + n2) / min(n1, n2)) ** 2
    return difference / np.sqrt(welch), np.sqrt(np.maximum(pooled / welch, 1))
