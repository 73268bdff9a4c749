"""Turns traces back that were recorded upside down, as with a swapped differential probe."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from study.traces.preprocessing.alignment import LONGEST_REFERENCE, standardised
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.packing import packed, rounded, unpacked
from study.traces.preprocessing.resemblance import correlations
from study.traces.preprocessing.step import Rows, TraceChange

_FEWEST_SAMPLES = 32
_FEWEST_TRACES = 8
_LEAST_LIKENESS = 0.6
_CLOSER = 1.5
"""A clock that is half a period late looks inverted, so inversion must explain this much more."""
_MOST_DOUBTFUL = 0.1
_STEADY = 3
"""The most by which the larger traces of one polarity may exceed the smaller."""


@dataclass(frozen=True)
class Polarity(TraceChange):
    """x becomes `pivot` − x, if −x is clearly more like the pattern than x is at any lag."""

    name = "polarity"
    pattern: str
    """Packed, for the first samples."""
    pivot: float

    @cached_property
    def _pattern(self) -> Rows:
        return unpacked(self.pattern)

    def changed(self, traces: Rows) -> Rows:
        values = traces.astype(np.float64)
        return np.where(_is_inverted(values, self._pattern)[:, None], self.pivot - values, values)

    def describe(self) -> str:
        return "with inverted traces turned back"


def polarity(profiling: Rows, attack: Rows | None, aligned: Rows | None) -> Proposal | None:
    """The step, if some traces are inverted. `aligned` is the pattern that alignment found."""
    if len(profiling) < _FEWEST_TRACES or profiling.shape[1] < _FEWEST_SAMPLES:
        return None
    traces = profiling if attack is None else np.concatenate([profiling, attack])
    scores = standardised(traces[:, :LONGEST_REFERENCE])
    ours = scores[: len(profiling)]
    # Where half of the traces are inverted, their plain mean is flat.
    signs = np.where(
        ours @ ours[np.square(ours @ ours[:_FEWEST_TRACES].T).sum(1).argmax()] < 0, -1, 1
    )
    upright = (signs if signs.sum() >= 0 else -signs).astype(np.float32) @ ours / len(ours)
    is_opposed = scores @ upright < -_LEAST_LIKENESS * upright.std() * len(upright)
    patterns = [upright] if is_opposed.any() else []
    for pattern in patterns if aligned is None else [*patterns, aligned]:
        is_inverted = _is_inverted(traces, pattern)
        if not is_inverted.any():
            continue
        kinds = traces[is_inverted], traces[~is_inverted]
        is_upright = _is_inverted(-scores, pattern)
        is_clear = is_upright.any() and (is_inverted | is_upright).mean() > 1 - _MOST_DOUBTFUL
        if is_clear and all(map(_is_steady, kinds)):
            pivot = sum(np.median(each.mean(axis=1, dtype=np.float64)) for each in kinds)
            return Proposal(Polarity(packed(pattern), rounded(pivot)), Evidence.NEEDED)
    return None


def _is_inverted(traces: Rows, pattern: Rows) -> NDArray[np.bool_]:
    _, likeness = correlations(traces[:, : len(pattern)], pattern)
    upright, inverted = likeness.max(axis=1), -likeness.min(axis=1)
    is_closer = 1 - upright**2 > _CLOSER * (1 - inverted**2)
    return np.asarray(is_closer & (inverted > _LEAST_LIKENESS))


def _is_steady(traces: Rows) -> bool:
    """Common-mode noise has either sign too, but every size down to 0."""
    small, large = np.percentile(traces.std(axis=1, dtype=np.float64), [10, 90])
    return bool(large < _STEADY * small)
