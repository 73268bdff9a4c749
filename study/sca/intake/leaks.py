"""What a survey found: where traces leak at first order, and what is worth attacking."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from study.sca.intake.snr import Snr
from study.sca.leakage import is_identity, is_linear, secret_name, value_name
from study.traces.preprocessing.step import Span

FALSE_ALARM_RATE = 0.01
"""The chance of any false peak in a file. Its samples, bytes and models share it (Bonferroni)."""
PAIR_ALARM_RATE = 0.001
"""So much of it goes to the pairs of samples, and as much to masks in any layout."""

MASK, MASKED = "mask", "masked"
"""The two shares."""

_NETWORKS_HANDICAP = 1.5
"""A value shows all that its weight does, and must do this much better to earn its 256 classes."""
_CLASSICAL_HANDICAP = 1.15
"""The same for an attack that fits only eight bit weights."""
_EXPLAINED_SHARE = 0.7
_FEWEST_ALIKE = 4
_WINDOW_MARGIN = 10
_MOST_WINDOWS = 32
_WINDOW_ALARM_RATE = 0.05
_POWER_90 = 1.28


class Form(StrEnum):
    """How a sample is taken to depend on the label."""

    LINE = "a straight line"
    BITS = "free bit weights"
    CLASSES = "a mean per class"


@dataclass(frozen=True)
class SnrTest:
    """The SNR of one target and form, and the threshold above which it is significant."""

    leakage: str
    """A target's name, or a share."""
    byte: int | None
    mask: int | None
    """The column of the stored masks."""
    form: Form
    snr: Snr
    threshold: float
    follows_time: bool = False
    """Its classes come in a fixed order, so that no leakage could be told from drift."""
    may_be_text: bool = False
    """There is one key or a few, and a text that leaks would pass this test as well."""
    hidden: str | None = None
    """For a masked value, the name of its labels without the mask."""

    @property
    def sample(self) -> int:
        """Where the SNR peaks."""
        return int(self.snr.values.argmax())

    @property
    def peak(self) -> float:
        return float(self.snr.values.max())

    @property
    def is_significant(self) -> bool:
        return not self.follows_time and self.peak > self.threshold

    @property
    def key_byte(self) -> tuple[str, int | None]:
        return secret_name(self.leakage), self.byte

    @property
    def intermediate(self) -> str:
        """The name of the value whose leakage is tested."""
        return value_name(self.leakage)

    def merit(self, handicap: float = _NETWORKS_HANDICAP) -> tuple[bool, bool, float]:
        """Sorts last the test whose target is best to attack. The simpler form wins a near tie."""
        if self.form is Form.CLASSES:
            handicap = _NETWORKS_HANDICAP * (handicap if is_identity(self.leakage) else 1)
        peak = self.peak / (1 if self.form is Form.LINE else handicap)
        return self.is_significant, not self.may_be_text, peak


@dataclass(frozen=True)
class Survey:
    tests: Sequence[SnrTest]
    key_is_fixed: bool

    @property
    def significant(self) -> list[SnrTest]:
        """The first-order leaks, the best last. Shares are left out."""
        found = (test for test in self.tests if test.mask is None and test.is_significant)
        return sorted(found, key=SnrTest.merit)

    @property
    def best(self) -> SnrTest | None:
        """What to train networks on. Under one key a weight comes first: only it has a control."""
        found = self.significant
        weights = [test for test in found if not (test.may_be_text or is_identity(test.leakage))]
        return next(reversed((self.key_is_fixed and weights) or found), None)

    @property
    def leaks(self) -> list[SnrTest]:
        """The best test of each intermediate value that surely leaks, the strongest first."""
        sure = (test for test in self.significant if not test.may_be_text)
        return best_per_value(sure)

    @property
    def sure_peaks(self) -> dict[tuple[str, int | None], float]:
        """The SNR of each key byte's best leak."""
        return {test.key_byte: test.peak for test in reversed(self.leaks)}

    @property
    def fainter(self) -> list[SnrTest]:
        """Where four bytes leak alike, the others that do so beyond a threshold for them alone."""
        leaks = self.leaks
        counts, known = Counter((t.leakage, t.form) for t in leaks), {t.key_byte for t in leaks}
        alike = (test for test in self.tests if counts[test.leakage, test.form] >= _FEWEST_ALIKE)
        rest = [test for test in alike if test.key_byte not in known]
        chance = FALSE_ALARM_RATE / max(sum(len(test.snr.values) for test in rest), 1)
        tested = (replace(test, threshold=test.snr.threshold(chance)) for test in rest)
        return best_per_value(test for test in tested if test.is_significant)

    @property
    def doubtful(self) -> list[SnrTest]:
        """For each key byte without one of `leaks`, the best test that the text could explain."""
        known = {test.key_byte for test in self.leaks}
        others = best_per_value(test for test in self.significant if test.key_byte not in known)
        return list({test.key_byte: test for test in reversed(others)}.values())[::-1]

    @property
    def strength(self) -> float:
        """The sum of log(1 + the highest significant SNR) over the key bytes and any two shares."""
        by_peak = sorted([*self.significant, *(self.shares or ())], key=lambda test: test.peak)
        return sum(map(math.log1p, {test.key_byte: test.peak for test in by_peak}.values()))

    @property
    def shares(self) -> tuple[SnrTest, SnrTest] | None:
        """The masked value and its mask that leak most, if both of a pair do."""
        return next(iter(share_pairs(self.tests)), None)

    @property
    def weakest(self) -> float | None:
        """The `surely_found` SNR of a Hamming weight. None if nothing could be tested."""
        lines = [t for t in self.tests if t.form is Form.LINE and not is_linear(t.leakage)]
        if not (tested := [t for t in lines if math.isfinite(t.threshold) and not t.follows_time]):
            return None
        worst = max(tested, key=lambda test: test.threshold)
        return surely_found(worst.threshold, worst.snr.traces)

    def about(self, test: SnrTest) -> list[SnrTest]:
        """The significant tests of the same key byte that are as sure as this one."""
        same = (each for each in self.significant if each.key_byte == test.key_byte)
        return [each for each in same if test.may_be_text or not each.may_be_text] or [test]


def surely_found(threshold: float, traces: int) -> float:
    """The SNR at which a straight line passes this threshold nine times in ten.

    With χ² the threshold's F-ratio, it is (√χ² + 1.28)² / N.
    """
    return (math.sqrt(1 + threshold * traces) + _POWER_90) ** 2 / traces


def share_pairs(tests: Iterable[SnrTest]) -> list[tuple[SnrTest, SnrTest]]:
    """Each masked value that leaks with its mask, if that does too. The strongest come first."""
    leaking = (test for test in tests if test.mask is not None and test.is_significant)
    best = {(t.hidden, t.byte, t.mask): t for t in sorted(leaking, key=lambda test: test.peak)}
    pairs = [
        (test, mask)
        for test in best.values()
        if test.leakage == MASKED and (mask := best.get((None, None, test.mask)))
    ]
    return sorted(pairs, key=lambda pair: -pair[0].peak * pair[1].peak)


def windows(tests: Iterable[SnrTest], margin: int = _WINDOW_MARGIN) -> list[Span]:
    """The spans that hold all the leakage of these tests, with margins.

    That the target leaks is settled, so its samples face a lower threshold than the survey's.
    """
    leaking, length = [], 0
    for test in tests:
        length = len(test.snr.values)
        threshold = min(test.snr.threshold(_WINDOW_ALARM_RATE / length), test.threshold)
        leaking.append(np.flatnonzero(test.snr.values > threshold))
    samples = np.unique(np.concatenate(leaking))
    gaps = np.diff(samples)
    widest = np.argsort(-gaps, kind="stable")[: _MOST_WINDOWS - 1]
    cuts = np.sort(widest[gaps[widest] > 3 * max(margin, 1)]) + 1
    return [
        (max(int(run[0]) - margin, 0), min(int(run[-1]) + 1 + margin, length))
        for run in np.split(samples, cuts)
    ]


def best_per_value(tests: Iterable[SnrTest]) -> list[SnrTest]:
    def merit(test: SnrTest) -> tuple[bool, bool, float]:
        return test.merit(_CLASSICAL_HANDICAP)

    best = {(test.intermediate, test.byte): test for test in sorted(tests, key=merit)}
    kept: list[SnrTest] = []
    for test in sorted(best.values(), key=merit, reverse=True):
        # A freer form also sees what else of its byte leaks, and must add to that.
        same_byte = (each for each in kept if each.key_byte == test.key_byte)
        known = sum(each.snr.values[test.sample] for each in same_byte)
        if test.form is Form.LINE or known < _EXPLAINED_SHARE * test.peak:
            kept.append(test)
    return kept
