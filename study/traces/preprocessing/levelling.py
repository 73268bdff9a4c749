"""Gives every trace the same offset and gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.packing import packed, rounded, unpacked
from study.traces.preprocessing.step import Rows, TraceChange

_MOST_STORED = 4096
_LONG = 64
"""From this many samples on, a trace's own level holds little of a leak or of the noise."""
_GAIN_ERROR = 0.05
"""The most that noise may add to a trace's gain, if that is to be corrected."""
_WILDEST_GAIN = 10
_POSSIBLE_SHARE = 0.2
_CLEAR_SHARE = 0.6
"""Of the variance between traces."""
_GAIN_SHARE = 0.1
_GROUPS_APART = 0.5
"""In deviations of a sample."""


@dataclass(frozen=True)
class Level(TraceChange):
    """(x − mean(x)) / g + `offset`, with the gain g = ⟨x − mean(x), p⟩ / ⟨p, p⟩ for the pattern p.

    Without a pattern, g is 1.
    """

    name = "level"
    offset: float
    pattern: str | None = None
    """The packed mean trace at every `stride`th sample."""
    stride: int = 1

    @cached_property
    def _gain_weights(self) -> Rows:
        pattern = unpacked(self.pattern or "").astype(np.float64)
        pattern -= pattern.mean()
        return np.asarray(pattern / (pattern @ pattern))

    def changed(self, traces: Rows) -> Rows:
        centred = traces - traces.mean(axis=1, keepdims=True, dtype=np.float64)
        if self.pattern:
            gains = centred[:, :: self.stride] @ self._gain_weights
            # A trace without the pattern, such as a missed trigger, must not be blown up.
            centred /= np.where(gains > 1 / _WILDEST_GAIN, gains, 1)[:, None]
        return np.asarray(centred + self.offset)

    def describe(self) -> str:
        return f"levelled (each trace's {'offset and gain' if self.pattern else 'offset'})"


def levelling(profiling: Rows, attack: Rows | None, is_forced: bool) -> Proposal | None:
    """The step, if offset or gain make up much of the variance, or part the two groups."""
    mean, samples = profiling.mean(axis=0, dtype=np.float64), profiling.shape[1]
    groups = [profiling] if attack is None else [profiling, attack]
    step, stride = Level(rounded(mean.mean())), -(-samples // _MOST_STORED)
    with_gain = Level(step.offset, packed(mean[::stride]), stride)
    if _can_tell_gain(profiling, with_gain):
        shares = [
            1 - _spread(with_gain.changed(x), mean) / _spread(step.changed(x), mean) for x in groups
        ]
        if is_forced or max(shares) > _GAIN_SHARE + 1 / samples:
            step = with_gain
    if is_forced:
        return Proposal(step, Evidence.FORCED)
    if samples < 2:
        return None
    shares = [1 - _spread(step.changed(x)) / _spread(x) - 2 / samples for x in groups]
    is_harmless = samples >= _LONG
    if attack is not None:
        is_uneven = shares[1] > max(shares[0], 0) + _POSSIBLE_SHARE
        is_safe = is_harmless or _is_slow(attack)
        if (is_uneven and is_safe) or (is_harmless and _are_apart(profiling, attack, step)):
            return Proposal(step, Evidence.NEEDED)
    if shares[0] > _CLEAR_SHARE and (is_harmless or _is_slow(profiling)):
        return Proposal(step, Evidence.CLEAR)
    return Proposal(step, Evidence.POSSIBLE) if shares[0] > _POSSIBLE_SHARE else None


def _spread(traces: Rows, around: Rows | None = None) -> float:
    centre = traces.mean(axis=0, dtype=np.float64) if around is None else around
    return max(float(np.square(traces - centre).mean()), np.finfo(float).tiny)


def _can_tell_gain(traces: Rows, step: Level) -> bool:
    pattern = traces.mean(axis=0, dtype=np.float64)[:: step.stride]
    if not (energy := pattern.var() * len(pattern)):
        return False
    noise = _spread(step.changed(traces))
    # The mean of a few noisy traces looks like a pattern too.
    return bool(energy - len(pattern) * noise / len(traces) > noise / _GAIN_ERROR**2)


def _are_apart(profiling: Rows, attack: Rows, step: Level) -> bool:
    """Whether the step brings the groups' mean traces clearly closer."""

    def distance(first: Rows, second: Rows) -> float:
        means = [each.mean(axis=0, dtype=np.float64) for each in (first, second)]
        return float(np.square(means[0] - means[1]).mean())

    closer = distance(profiling, attack) - distance(step.changed(profiling), step.changed(attack))
    by_chance = 10 * (1 / len(profiling) + 1 / len(attack))
    return closer > max(_GROUPS_APART**2, by_chance) * _spread(profiling)


def _is_slow(traces: Rows) -> bool:
    """Whether neighbouring traces share their offset, as they would not a leak of their data."""
    offsets = traces.mean(axis=1, dtype=np.float64)
    return len(offsets) > 20 and bool(np.square(np.diff(offsets)).mean() < offsets.var())
