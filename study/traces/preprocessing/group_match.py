"""One correction for all attack traces, where single traces are too short or noisy to go by."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from study.traces.preprocessing.packing import packed, rounded, unpacked
from study.traces.preprocessing.resemblance import correlations
from study.traces.preprocessing.sampling import look_at
from study.traces.preprocessing.step import Rows, Step, changed_blocks
from study.traces.source import TraceGroup

_MOST_STORED = 1024
_FARTHEST = 256
_COMPARED = 4096
_FEWEST_TRACES = 30
_FEWEST_FOR_SIGN = 32
"""In fewer samples, another key's leakage can make the mean look inverted."""
_OPPOSED = 0.8
_STANDARD_ERRORS = 6
_LEAST_OFFSET = 0.5
"""In deviations of a sample."""
_LEAST_GAIN = 0.1
_LEAST_UNLIKENESS = 0.002


@dataclass(frozen=True)
class GroupMatch(Step):
    """Turns x[t] into (x[t + `lag`] − `offset`) / `gain`, in a group like the attack traces.

    That is a group whose traces are likelier so than as they are, under the profiling traces'
    mean and deviation per sample. All traces that are given to `apply` together are treated alike.
    """

    name = "group_match"
    lag: int
    offset: float
    gain: float
    mean: str
    deviation: str
    """Both packed, at every `stride`th sample."""
    stride: int

    @property
    def levels(self) -> bool:
        return (self.offset, self.gain) != (0, 1)

    def apply(self, traces: TraceGroup) -> TraceGroup:
        dtype = np.dtype(np.float32) if self.levels else traces.dtype

        @cache
        def is_like_attack() -> bool:
            some = look_at(traces)
            corrected = self._misfit(self._corrected(some)) + np.log(abs(self.gain))
            return bool(corrected < self._misfit(some))

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Rows]:
            def cut(block: Rows) -> Rows:
                return (self._corrected(block) if is_like_attack() else block)[:, samples].astype(
                    dtype
                )

            return changed_blocks(traces, (first, end, rows), slice(None), cut)

        return replace(traces, dtype=dtype, read=read)

    def _corrected(self, traces: Rows) -> Rows:
        return (moved_by(traces, self.lag).astype(np.float64) - self.offset) / self.gain

    def _misfit(self, traces: Rows) -> float:
        """The negative log-likelihood per sample, without the ends that a lag repeats."""
        errors = (traces[:, :: self.stride] - unpacked(self.mean)) / unpacked(self.deviation)
        end = -(-abs(self.lag) // self.stride)
        return float(np.square(errors[:, end : -end or None]).mean() / 2)

    def describe(self) -> str:
        found = {f"{self.lag:+d} samples": self.lag, f"offset {self.offset:.3g}": self.offset}
        found[f"gain {self.gain:.3g}"] = self.gain != 1
        return f"attack traces matched to the others ({', '.join(filter(found.get, found))})"


def group_match(profiling: Rows, attack: Rows, moves: bool, levels: bool) -> GroupMatch | None:
    """The step, if the groups clearly differ in position (`moves`) or in offset or gain."""
    if min(len(profiling), len(attack)) < _FEWEST_TRACES:
        return None
    ours, theirs = (each.astype(np.float64) for each in (profiling, attack))
    if not (usual := np.median(ours.std(axis=0))) or not attack.std(axis=0).any():
        return None
    error = np.sqrt(1 / len(ours) + 1 / len(theirs))
    sign = -1 if levels and _is_inverted(ours, theirs, error * usual) else 1
    theirs *= sign
    lag = _lag(ours, theirs) if moves else 0
    inside = slice(abs(lag), -abs(lag) or None)
    overlapping = ours[:, inside], moved_by(theirs, lag)[:, inside]
    offset, gain = _offset_and_gain(*overlapping, error) if levels else (0.0, 1.0)
    offset, gain = sign * offset or 0.0, sign * gain
    if (lag, offset, gain) == (0, 0, 1):
        return None
    stride = -(-ours.shape[1] // _MOST_STORED)
    mean, deviation = ours.mean(axis=0)[::stride], ours.std(axis=0)[::stride].clip(usual)
    return GroupMatch(lag, rounded(offset), rounded(gain), packed(mean), packed(deviation), stride)


def moved_by(traces: Rows, lag: int) -> Rows:
    return traces.take(np.arange(traces.shape[1]) + lag, axis=1, mode="clip") if lag else traces


def _is_inverted(ours: Rows, theirs: Rows, error: float) -> bool:
    """Whether the means have patterns beyond their `error`, and those have opposite signs."""
    mean, other = (each[:, :_COMPARED].mean(axis=0) for each in (ours, theirs))
    if len(mean) < _FEWEST_FOR_SIGN or np.median(abs(mean - np.median(mean))) < 2 * error:
        return False
    _, (likeness,) = correlations(other[None], mean)
    upright, inverted = likeness.max(), -likeness.min()
    return bool(inverted > _OPPOSED and 1 - upright**2 > 2 * (1 - inverted**2))


def _lag(ours: Rows, theirs: Rows) -> int:
    """Where the groups' means and deviations agree, if they do so far better than in place.

    Deviations show the position even without a pattern, since samples that leak vary more.
    """
    first, second = (_landmarks(each[:, :_COMPARED]) for each in (ours, theirs))
    samples, energy = first.shape[1], min(np.square(first).sum(), np.square(second).sum())

    def unlikeness(lag: int) -> float:
        """1 − the cosine, if most of the landmarks overlap."""
        start, stop = max(-lag, 0), samples - max(lag, 0)
        left, right = first[:, start:stop], second[:, start + lag : stop + lag]
        sizes = np.square(left).sum(), np.square(right).sum()
        if min(sizes) <= energy / 2:
            return 1.0
        return float(1 - (left * right).sum() / np.sqrt(sizes[0] * sizes[1]))

    reach = min(samples // 3, _FARTHEST)
    best = min(sorted(range(-reach, reach + 1), key=abs), key=unlikeness)
    there, in_place = unlikeness(best), unlikeness(0)
    is_real = (in_place - there) * energy > _STANDARD_ERRORS**2
    return best if is_real and there < in_place / 4 and in_place > _LEAST_UNLIKENESS else 0


def _landmarks(traces: Rows) -> Rows:
    """How far each sample's mean and deviation stand out beyond chance, in standard errors."""
    mean, deviation = traces.mean(axis=0), traces.std(axis=0)
    error = (np.median(deviation) or 1) / np.sqrt(len(traces))
    scores = np.array([mean - mean.mean(), np.sqrt(2) * (deviation - np.median(deviation))]) / error
    return np.asarray(scores - scores.clip(-3, 3))


def _offset_and_gain(ours: Rows, theirs: Rows, error: float) -> tuple[float, float]:
    """Medians over the samples, so that a few which depend on the key or the texts have no say."""
    mean, other_mean = ours.mean(axis=0), theirs.mean(axis=0)
    deviation, other_deviation = ours.std(axis=0), theirs.std(axis=0)
    varies = (deviation > 0) & (other_deviation > 0)
    if not varies.any():
        return 0.0, 1.0
    usual, gain = (
        np.median(deviation[varies]),
        np.median(other_deviation[varies] / deviation[varies]),
    )

    def apart(factor: float) -> float:
        return float(np.var(other_mean - factor * mean) / factor)

    if mean.std() > 20 * error * usual:
        # More noise is no gain: where there is a pattern, it tells.
        by_pattern = np.cov(mean, other_mean)[0, 1] / mean.var(ddof=1)
        gain = by_pattern if by_pattern > 0 and apart(by_pattern) < apart(1) / 2 else 1.0
    else:
        is_large = abs(np.log(gain)) > max(_LEAST_GAIN, _STANDARD_ERRORS * error / 2)
        suits_means = apart(gain) < 2 * max(apart(1), (error * usual) ** 2)
        gain = gain if is_large and suits_means else 1.0
    offset = np.median(other_mean - gain * mean)
    matters = abs(gain - 1) * mean.std() > _LEAST_OFFSET * usual or abs(gain - 1) > _LEAST_GAIN
    if matters:
        return float(offset), float(gain)
    offset = np.median(other_mean - mean)
    is_real = abs(offset) > max(_LEAST_OFFSET, _STANDARD_ERRORS * error) * usual
    return float(offset) if is_real else 0.0, 1.0
