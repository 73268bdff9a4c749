"""Second-order leakage, without masks: products of two samples that follow a value of the cipher.

A fast screen names the likeliest pairs. Their products then face the survey's own tests, which
allow for repeated inputs, drift and leaking texts, at a threshold for all pairs that were screened.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from study.sca.aes import BLOCK
from study.sca.intake.candidates import Candidates, Tested
from study.sca.intake.class_sums import Matrix
from study.sca.intake.leaks import PAIR_ALARM_RATE, Form, SnrTest, best_per_value, surely_found
from study.sca.intake.pair_screen import Pair, PairScreen, core_pool
from study.sca.intake.repeats import Labelling
from study.sca.intake.snr import Snr
from study.sca.leakage import CUSTOM_LEAKAGE, Leakage, Target
from study.traces.preprocessing.cutting import Average, Keep
from study.traces.preprocessing.sampling import loaded
from study.traces.preprocessing.step import Span
from study.traces.source import TraceGroup

MOST_SAMPLES = 4000
FULL_WORK = 4e11
"""In traces × samples²: enough for all pairs of 200,000 × 1,400."""
BRIEF_WORK = 1e9
"""About a second."""
USUALLY_MASKED = (Leakage.ID, Leakage.LAST_ID, Leakage.HD_ID, CUSTOM_LEAKAGE)
"""These are tested by their bits too, and the other values by their weights alone."""

_WORK_PER_TRACE_OF_CLASSES = 3000
"""Summing over the classes costs as much as this many traces more."""
_FEWEST_TRACES = 100
_RETESTED = 4
_RETESTED_FROM = 0.7
"""Of the threshold, since the screen clips the samples and the test clips their product."""
_LIVELY_ROWS = 1000
_WIDTHS = (4, 16, 64)
"""A share that is spread over many samples, or jitters among them, shows better in their mean."""
_CLEARLY_MORE = 2


class PairLeak(NamedTuple):
    test: SnrTest
    """Of the product, as a trace of one sample."""
    starts: tuple[int, int]
    width: int
    """Each factor is the mean of so many samples."""

    @property
    def spans(self) -> list[Span]:
        return [(start, start + self.width) for start in self.starts]


@dataclass(frozen=True)
class PairSearch:
    leaks: Sequence[PairLeak]
    """The best pair of each value that leaks, the strongest first."""
    traces: int
    samples: int
    """How many it paired up. 0 if it could test nothing."""
    complete_up_to: int
    """The longest trace of which it would take every sample."""
    weakest: float | None
    """Two Hamming weights are found from this SNR of each on, nine times in ten.

    With r² = SNR / (1 + SNR), their product has an SNR of r⁴ / 8. None if no SNR would do.
    """


def complete_length(traces: int, work: float = FULL_WORK) -> int:
    """
    >>> [complete_length(traces) for traces in (10_000, 50_000, 200_000)]
    [4000, 2747, 1403]
    """
    return min(math.isqrt(int(work / (traces + _WORK_PER_TRACE_OF_CLASSES))), MOST_SAMPLES)


def search_pairs(
    group: TraceGroup,
    own: Sequence[Target] = (),
    work: float = FULL_WORK,
    on_progress: Callable[[float], None] = lambda _: None,
) -> PairSearch:
    """Tests every pair of samples, and every sample's square, for all values of all key bytes.

    It then does the same for means of samples, at the first two `_WIDTHS` that cost little.
    """
    tests, longest = Candidates(group.fields), max(complete_length(group.count, work), 1)
    tests.add_aes(range(BLOCK))
    for target in own:
        tests.add_own(target)
    tests.keep(_is_screened)
    if not tests or group.count < _FEWEST_TRACES:
        return PairSearch([], group.count, 0, longest, None)
    widths = [each for each in _WIDTHS if 1 <= group.samples // each <= longest / 2][:2]
    columns = {1: _liveliest(group, longest)} | {w: np.arange(group.samples // w) for w in widths}
    pairs = sum(math.comb(len(each) + 1, 2) for each in columns.values())
    chance, found = PAIR_ALARM_RATE / (len(tests) * pairs), []
    for width, own_columns in columns.items():
        traces = (Keep.of(own_columns) if width == 1 else Average(width)).apply(group)
        for test, pair in _searched(traces, tests, chance, on_progress if width == 1 else None):
            first, second = (width * own_columns[[pair.first, pair.second]]).tolist()
            found.append(PairLeak(test, (first, second), width))
    leaks = _finest(found)
    line = Snr(np.zeros(1, np.float32), group.count, 2)
    explained = math.sqrt(8 * surely_found(line.threshold(chance), group.count))
    weakest = explained / (1 - explained) if explained < 1 else None
    return PairSearch(leaks, group.count, len(columns[1]), longest, weakest)


def centred_products(group: TraceGroup, factors: Sequence[Sequence[Span]]) -> TraceGroup:
    """A sample for each entry: the product of those spans' means, each around its median."""
    spans = sorted({span for own in factors for span in own})
    places = np.unique(np.concatenate([np.arange(*span) for span in spans]))
    values = loaded(Keep.of(places).apply(group))
    means = {span: values[:, slice(*places.searchsorted(span))].mean(1, float) for span in spans}
    products = [math.prod(means[s] - np.median(means[s]) for s in own) for own in factors]
    return TraceGroup.in_memory(np.stack(products, axis=1), group.fields)


def _searched(
    traces: TraceGroup,
    tests: Candidates,
    chance: float,
    on_progress: Callable[[float], None] | None,
) -> list[tuple[SnrTest, Pair]]:
    screen, found = PairScreen(traces), []
    with core_pool() as pool:
        for done, (key, labelling) in enumerate(tests.labellings.items(), start=1):
            if likely := _likely(labelling, screen.best_pairs(labelling, pool), chance):
                found += _significant(tests, key, screen, likely, chance)
            if on_progress:
                on_progress(done / len(tests.labellings))
    return found


def _finest(found: Sequence[PairLeak]) -> list[PairLeak]:
    """Each value's best pair, of the narrowest width that no wider one clearly beats."""
    leaks = {id(each.test): each for each in found}
    best: dict[tuple[str, int | None], SnrTest] = {}
    for width in sorted({each.width for each in found}):
        for test in best_per_value(each.test for each in found if each.width == width):
            before = best.setdefault((test.intermediate, test.byte), test)
            if test.peak > _CLEARLY_MORE * before.peak:
                best[test.intermediate, test.byte] = test
    return [leaks[id(test)] for test in sorted(best.values(), key=lambda test: -test.peak)]


def _is_screened(name: Tested) -> bool:
    """A mean per class is left out: products have heavy tails, which rare classes would show."""
    is_bits = name.form is Form.BITS and name.leakage in USUALLY_MASKED
    return (is_bits or name.form is Form.LINE) and not name.may_be_text


def _likely(labelling: Labelling, by_model: Sequence[Sequence[Pair]], chance: float) -> list[Pair]:
    widths = [1 if each.terms is None else each.terms.shape[1] for each in labelling.models]
    return [
        pair
        for width, best in zip(widths, by_model, strict=True)
        for pair in best[:_RETESTED]
        if pair.score > _RETESTED_FROM * chdtri(width, chance)
    ]


def _significant(
    tests: Candidates, key: Hashable, screen: PairScreen, pairs: list[Pair], chance: float
) -> list[tuple[SnrTest, Pair]]:
    products = TraceGroup.in_memory(screen.products(pairs), tests.fields)
    return [
        (
            replace(test, snr=replace(test.snr, values=test.snr.values[[test.sample]])),
            pairs[test.sample],
        )
        for test in tests.measured(products, chance, only=key)
        if test.is_significant
    ]


def _liveliest(group: TraceGroup, count: int) -> NDArray[np.int64]:
    """All samples or else, as a share adds to a sample's variance, those that vary most.

    Half are each the best of one stretch, so that a loud part of the trace cannot take them all.
    """
    if group.samples <= count:
        return np.arange(group.samples)
    changes: Matrix = np.zeros(group.samples)
    for block in group.part(0, min(group.count, _LIVELY_ROWS)).blocks():
        for before, after in pairwise(block):
            changes += abs(after.astype(np.float64) - before)
    for stretch in np.array_split(changes, max(count // 2, 1)):
        stretch[stretch.argmax()] = np.inf
    return np.sort(np.argsort(-changes, kind="stable")[:count])
