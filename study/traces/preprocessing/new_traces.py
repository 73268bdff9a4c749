"""Brings new traces in step with a study whose own traces needed no alignment."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from study.traces.options import PreparationOptions, Switch
from study.traces.preprocessing.alignment import Alignment
from study.traces.preprocessing.fitting import Fitting
from study.traces.preprocessing.group_match import moved_by
from study.traces.preprocessing.outliers import Outliers, outliers
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.sampling import loaded, look_at
from study.traces.preprocessing.step import Rows, changed_blocks
from study.traces.source import TraceGroup

_FARTHEST = 1024
_SEARCHED_VALUES = 50_000_000
_FEWEST_FOR_LEVEL = 16
"""From this many prepared samples on, their mean may differ in offset and gain and still match."""
_BEYOND_CHANCE = 50
"""In χ²: what the move must gain."""
_CLOSER = 8
_KEPT_BYTES = 1 << 28
"""Aligned traces up to this size stay in memory, for the models of the other key bytes."""


class _Aligned(NamedTuple):
    traces: TraceGroup
    sample: Rows
    done: str
    """In words, or empty."""


@dataclass
class NewTraces:
    """Traces for saved models. `notes` says what had to be done to them."""

    stored: TraceGroup
    notes: list[str] = field(default_factory=list)
    _lags: set[int] = field(default_factory=set, init=False)
    """Those that were clear to some model."""

    def in_step(self, steps: Preprocessing, mean: Rows, scale: Rows) -> TraceGroup:
        """The traces, moved if that clearly brings `steps` of them to the profiling traces' mean.

        `mean` and `scale` (1 / deviation) are per prepared sample. A few samples cannot place one
        trace. So traces are first aligned with each other, and then their mean is placed.
        A model that cannot place it follows the earlier ones, so call this for all models first.
        """
        if any(isinstance(step, Alignment) for step in steps.steps):
            return self._cleared
        traces, sample, done = self._among_themselves
        reach = min(traces.samples // 2, _FARTHEST, _SEARCHED_VALUES // traces.samples // 2)
        padded = np.pad(sample.mean(axis=0, dtype=np.float64), reach, "edge")
        means = np.lib.stride_tricks.sliding_window_view(padded, traces.samples)
        prepared = steps.apply(TraceGroup.in_memory(means, {}))
        # The noise shows the gain, wherever the traces lie.
        spread = loaded(steps.apply(TraceGroup.in_memory(sample, {}))).std(axis=0) * scale
        gain = float(np.median(spread[spread > 0])) if len(sample) > 2 and spread.any() else 1.0
        misfits_of = partial(_misfits, expected=mean, scale=scale, gain=gain)
        misfits = np.concatenate(list(map(misfits_of, prepared.blocks())))
        lag = _clear_lag(misfits, len(sample), int(np.count_nonzero(scale)))
        # Beyond its ends a trace is flat, and that must not pass for a weak pattern.
        is_flat = misfits[reach + lag] > misfits_of(np.zeros((1, len(mean))))[0] / 2
        lag = 0 if is_flat else lag
        if lag:
            self._lags.add(lag)
        elif len(self._lags) == 1 and abs(shared := min(self._lags)) <= reach:
            # One model's chance match must not move traces that suit this one as they are.
            lag = shared if misfits[reach + shared] < misfits[reach] else 0
        if done:
            # A model that was profiled on traces out of step expects them so.
            as_stored = self._sample.mean(axis=0, dtype=np.float64, keepdims=True)
            before = loaded(steps.apply(TraceGroup.in_memory(as_stored, {})))
            if misfits_of(before)[0] < misfits[reach + lag]:
                return self._cleared
        changes = [done] if done else []
        if lag:
            changes.append(f"moved {abs(lag)} samples {'earlier' if lag > 0 else 'later'}")
        note = f"They were out of step with the profiling traces, and were {' and '.join(changes)}."
        if changes and note not in self.notes:
            self.notes.append(note)
        return _moved(traces, lag) if lag else traces

    @cached_property
    def _cleared(self) -> TraceGroup:
        """Without their own outliers, which a study of tidy traces has no step for."""
        if not self.stored.count or not outliers(look_at(self.stored), None):
            return self.stored
        whole = Preprocessing.cutting((0, self.stored.samples))
        steps = whole.repaired(Fitting(self.stored, None, PreparationOptions(), None)).steps
        if not (step := next((each for each in steps if isinstance(each, Outliers)), None)):
            return self.stored
        self.notes.append(f"They were {step.describe()}.")
        return step.apply(self.stored)

    @cached_property
    def _sample(self) -> Rows:
        return look_at(self._cleared)

    @cached_property
    def _among_themselves(self) -> _Aligned:
        only_alignment = PreparationOptions(level=Switch.OFF)
        whole = Preprocessing.cutting((0, self.stored.samples))
        steps = whole.repaired(Fitting(self._cleared, None, only_alignment, None)).steps
        # Hum may have had to go before the traces could be aligned, and then stays away.
        if not any(isinstance(step, Alignment) for step in steps):
            return _Aligned(self._cleared, self._sample, "")
        aligned = Preprocessing(steps).apply(self._cleared)
        if aligned.nbytes <= _KEPT_BYTES:
            aligned = TraceGroup.in_memory(loaded(aligned), aligned.fields)
        return _Aligned(aligned, look_at(aligned), ", ".join(s.describe() for s in steps[1:]))


def _misfits(means: Rows, expected: Rows, scale: Rows, gain: float) -> Rows:
    """Per row, the mean squared distance from the profiling mean, in profiling deviations."""
    errors = (means - expected) * scale
    if np.count_nonzero(scale) >= _FEWEST_FOR_LEVEL:
        # What offset and gain explain is no matter of position. A flat row is no match either.
        centred = means - means.mean(axis=1, keepdims=True)
        pattern = expected - expected.mean()
        gains = (centred @ pattern / max(pattern @ pattern, 1e-30)).clip(gain / 2, 2 * gain)
        errors = (centred / gains[:, None] - pattern) * scale
    return np.asarray(np.square(errors).sum(axis=1) / max(np.count_nonzero(scale), 1))


def _clear_lag(misfits: Rows, traces: int, samples: int) -> int:
    """The lag of the best match, if it is good, and far better than in place or anywhere else."""
    reach, best = len(misfits) // 2, int(misfits.argmin())
    # Both means are noisy, and so a perfect match is this far off.
    floor = max(misfits[best], 1 / traces)
    is_good = misfits[best] < 1 + 2 / traces
    gain = (misfits[reach] - misfits[best]) * traces * samples
    is_dip = (misfits[1:-1] < misfits[:-2]) & (misfits[1:-1] < misfits[2:])
    rivals = [misfits[at] for at in np.flatnonzero(is_dip) + 1 if at != best]
    is_alone = min(rivals, default=np.inf) > 2 * floor
    is_clear = is_good and is_alone and gain > _BEYOND_CHANCE and misfits[reach] > _CLOSER * floor
    return best - reach if is_clear else 0


def _moved(traces: TraceGroup, lag: int) -> TraceGroup:
    def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Rows]:
        def move(block: Rows) -> Rows:
            return moved_by(block, lag)[:, samples]

        return changed_blocks(traces, (first, end, rows), slice(None), move)

    return replace(traces, read=read)
