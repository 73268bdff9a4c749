"""Garbage traces, bursts and spikes, a few of which outweigh all other traces in any variance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from study.traces.preprocessing.alignment import Match, mean_where, standardised
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.packing import packed, unpacked
from study.traces.preprocessing.resemblance import correlations
from study.traces.preprocessing.sampling import look_at
from study.traces.preprocessing.step import Rows, TraceChange
from study.traces.source import TraceGroup

_FEWEST_SAMPLES = 16
_FEWEST_TRACES = 12
_FAR, _GROSS = 3, 6
"""In deviations of a sample."""
_MOSTLY = 0.4
"""The share of far samples that makes a trace garbage, and of garbage that is too common for it."""
_BURST = 9
"""The samples around each that tell a burst from a spike."""
_RELATED = 0.7
"""The correlation from which a trace may be the median one, moved or scaled."""
_QUANTILE, _NORMAL_QUANTILE = 0.7, 1.036
"""Of the distances from the median: short of a bad quarter, and beyond a fixed text's half."""
_HARM = 1.5
_HARMED_SHARE = 0.05
"""The step must divide the variance of this share of the samples by `_HARM`."""
_GLANCED_SAMPLES = 512


@dataclass(frozen=True)
class Outliers(TraceChange):
    """Garbage and bursts become the median trace. Other gross values are clipped, not replaced,
    since one may be a rare strong leak.

    A trace that is only moved, scaled or inverted is left to the later steps.
    """

    name = "outliers"
    median: str
    log_deviation: str
    """Both packed, per sample."""
    replaced: int = 0
    mended: int = 0
    seen: int = 0
    """Of `seen` traces, so many were replaced wholly, and so many changed in part."""

    @cached_property
    def _centre(self) -> Rows:
        return unpacked(self.median)

    @cached_property
    def _scale(self) -> Rows:
        return np.exp(unpacked(self.log_deviation))

    def apply(self, traces: TraceGroup) -> TraceGroup:
        """A group that is mostly far is another set-up's, and replacing it would erase its leak."""
        mended = super().apply(traces)

        @cache
        def is_foreign() -> bool:
            return traces.count >= _FEWEST_TRACES and self.is_foreign(look_at(traces))

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Rows]:
            for block in (traces if is_foreign() else mended).read(first, end, rows, samples):
                yield block.astype(mended.dtype, copy=False)

        return replace(mended, read=read)

    def is_foreign(self, traces: Rows) -> bool:
        return bool(self.faults(traces)[0].mean() > _MOSTLY)

    def changed(self, traces: Rows) -> Rows:
        is_garbage, is_hit = self.faults(traces)
        values = traces.astype(np.float64)
        values[is_garbage] = self._centre
        scores = self._scores(values[is_hit])
        reach = _GROSS * self._scale
        clipped = values[is_hit].clip(self._centre - reach, self._centre + reach)
        values[is_hit] = np.where(_in_burst(scores), self._centre, clipped)
        return values

    def faults(self, traces: Rows) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which traces are garbage, and which others hold gross values."""
        sizes = abs(self._scores(traces))
        is_garbage = (sizes > _FAR).mean(axis=1) > _MOSTLY
        is_odd = is_garbage | (sizes > _GROSS).any(axis=1)
        if is_odd.any():
            before = np.square(sizes[is_odd]).mean(axis=1)
            after = self._unexplained(traces[is_odd].astype(np.float64))
            is_odd[is_odd] = after > np.minimum(before / 2, _FAR**2 / 2)
        return is_odd & is_garbage, is_odd & ~is_garbage

    def _scores(self, traces: Rows) -> Rows:
        return np.asarray((traces - self._centre) / self._scale)

    def _unexplained(self, traces: Rows) -> Rows:
        """The mean squared score that is left by an offset, or by a lag, a gain and an offset."""
        offsets = np.median(traces - self._centre, axis=1, keepdims=True)
        by_offset = np.square(self._scores(traces - offsets)).mean(axis=1)
        lags, likeness = correlations(traces, self._centre)
        moved, is_present = Match(lags[abs(likeness).argmax(axis=1), None]).moved(traces)
        own, usual = (
            (each - mean_where(each.T, is_present.T)[:, None]) * is_present
            for each in (moved, np.broadcast_to(self._centre, moved.shape))
        )
        products, energy = (own * usual).sum(axis=1), np.square(usual).sum(axis=1)
        is_related = products**2 > _RELATED**2 * energy * np.square(own).sum(axis=1)
        inverse_gains = energy / np.where(is_related, products, 1)
        errors = np.square((own * inverse_gains[:, None] - usual) / self._scale)
        by_gain = errors.sum(axis=1) / is_present.sum(axis=1)
        return np.asarray(np.minimum(by_offset, np.where(is_related, by_gain, np.inf)))

    def counted(self, traces: Rows) -> "Outliers":
        """With these traces added to its counts."""
        is_garbage, is_hit = self.faults(traces)
        return replace(
            self,
            replaced=self.replaced + int(is_garbage.sum()),
            mended=self.mended + int(is_hit.sum()),
            seen=self.seen + len(traces),
        )

    def describe(self) -> str:
        return (
            f"cleared of outliers (of {self.seen:,} traces checked, {self.replaced:,} replaced by"
            f" the median trace and {self.mended:,} mended in part)"
        )


def outliers(profiling: Rows, attack: Rows | None) -> Proposal | None:
    """The step, if a minority of either group's traces makes up much of its variance."""
    if len(profiling) < _FEWEST_TRACES or profiling.shape[1] < _FEWEST_SAMPLES:
        return None
    groups = [profiling] if attack is None else [profiling, attack]
    stride = -(-profiling.shape[1] // _GLANCED_SAMPLES)
    if not any(_has_heavy_tails(each[:, ::stride]) for each in groups):
        return None
    if not (rough := _around(profiling)) or rough.is_foreign(profiling):
        return None
    if not (step := _around(profiling[~rough.faults(profiling)[0]])):
        return None
    ours, *theirs = (_evidence(step, each) for each in groups)
    # The judge does not see the attack traces.
    evidence = Evidence.NEEDED if any(theirs) and not ours else ours
    return Proposal(step, evidence) if evidence else None


def _robust_moments(traces: Rows) -> tuple[Rows, Rows]:
    """Per sample, the median and a deviation, which is 0 only if that of every sample is."""
    median = np.sort(traces, axis=0)[len(traces) // 2].astype(np.float64)
    distances = np.sort(abs(traces - median), axis=0)
    deviation = distances[int(_QUANTILE * len(traces))] / _NORMAL_QUANTILE
    # A sample that is saturated or coarsely quantised seems not to vary at all.
    floor = np.median(deviation[deviation > 0]) if deviation.any() else 0
    return median, deviation.clip(floor)


def _has_heavy_tails(traces: Rows) -> bool:
    """A glance, which is all that tidy traces cost."""
    variance = np.square(_robust_moments(traces)[1])
    return bool((traces.var(axis=0, dtype=float) > _HARM * variance).mean() > _HARMED_SHARE / 2)


def _around(traces: Rows) -> Outliers | None:
    median, deviation = _robust_moments(traces)
    if not deviation.all():
        return None
    stored = packed(median)
    rounding = abs(unpacked(stored) - median).max()
    return Outliers(stored, packed(np.log(np.hypot(deviation, rounding))))


def _evidence(step: Outliers, traces: Rows) -> Evidence | None:
    is_garbage, is_hit = step.faults(traces)
    if is_garbage.mean() > _MOSTLY:
        return None
    # What recurs in one shape at one place may be a rare value's leak.
    shapes = standardised(traces[is_hit] - unpacked(step.median))
    is_hit[is_hit] = (shapes @ shapes.T > _RELATED * traces.shape[1]).sum(axis=1) < 2
    after = step.changed(traces)

    def is_harmful(is_bad: NDArray[np.bool_]) -> bool:
        before = np.where(is_bad[:, None], traces, after)
        harmed = (before.var(axis=0) > _HARM * after.var(axis=0)).sum()
        return bool(harmed > max(_HARMED_SHARE * traces.shape[1], _FEWEST_SAMPLES / 2))

    if is_harmful(is_garbage):
        return Evidence.NEEDED
    return Evidence.CLEAR if is_hit.sum() > 2 and is_harmful(is_garbage | is_hit) else None


def _in_burst(scores: Rows) -> NDArray[np.bool_]:
    """Where most samples nearby are far, and gross on both sides, as no leak's pulse is."""

    def nearby(marks: NDArray[np.bool_]) -> Rows:
        sums = np.pad(marks, ((0, 0), (_BURST // 2 + 1, _BURST // 2))).cumsum(axis=1)
        return np.asarray(sums[:, _BURST:] - sums[:, :-_BURST])

    swings = (nearby(scores > _GROSS) > 0) & (nearby(scores < -_GROSS) > 0)
    return np.asarray(swings & (nearby(abs(scores) > _FAR) > _BURST // 2))
