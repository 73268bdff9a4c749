"""Alignment inside traces, for random delays and a wandering clock."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study.traces.preprocessing.alignment import (
    Alignment,
    Match,
    correlation_length,
    likeness,
    mean_where,
)
from study.traces.preprocessing.packing import packed, rounded, unpacked
from study.traces.preprocessing.shifting import Shift
from study.traces.preprocessing.step import Rows

_FARTHEST = 1024
"""How far beyond the whole-trace shifts a lag is sought."""
_ROUNDS = 6
_WIDE_ROUNDS = 2
_WIDE_CELLS = 400_000_000
"""Traces × samples × lags of a round that tries every lag."""
_LEAST_VARIANCE = 2e-4
_NOISIEST = 25
"""A sample counts as at most this many times noisier than the median one."""
_STIFFEST = 10


@dataclass(frozen=True)
class Warp(Alignment):
    """Dynamic time warping with a penalty per change of lag: see `cheapest_paths`."""

    name = "warp"
    log_variance: str
    """Packed, per sample. A sample that leaks varies more, and so has less say."""
    stiffness: float
    """Correlated noise makes chance matches look better than they are, by about this factor."""

    @cached_property
    def _weights(self) -> Rows:
        return np.exp(-unpacked(self.log_variance)) / 2

    def match(self, scores: Rows) -> Match:
        # numba is loaded only once traces are read: reports describe this step without it.
        from study.traces.preprocessing.warp_kernel import cheapest_paths

        samples = len(self.pattern)
        run, spare = 2 if samples <= 1000 else 4, 8 + (self.high - self.low) // 4
        low, high = self.low - spare, self.high + spare
        lags, waits = cheapest_paths(
            scores, self.pattern, self._weights, low, high, run, self.stiffness
        )
        return Match(lags.repeat(run, axis=1)[:, :samples], waits.repeat(run, axis=1)[:, :samples])

    def describe(self) -> str:
        return f"aligned by warping (delays of {self.low} to {self.high} samples)"

    @classmethod
    def after(cls, shift: Shift, scores: Rows, anchor: int) -> "Warp":
        """Fitted on the standardised traces that gave `shift`.

        At sample `anchor` the median trace stays in place, so that a window keeps its meaning.
        """
        match = shift.match(scores)
        moved, is_present = match.moved(scores)
        noise = np.full(len(shift.pattern), np.square(moved - shift.pattern)[is_present].mean() / 2)
        typical = likeness(scores, match, shift.pattern).argmax()
        one_trace = np.where(is_present[typical], moved[typical], shift.pattern)
        reach = min(len(noise) // 4, _FARTHEST)
        log_noise = packed(np.log(noise + _LEAST_VARIANCE))
        wide = cls("", shift.start, shift.low - reach, shift.high + reach, log_noise, 1.0)
        starts = [replace(wide, reference=packed(each)) for each in (shift.pattern, one_trace)]
        refined = [start._refined(scores) for start in starts]
        best = max(refined, key=lambda w: likeness(scores, w.match(scores), w.pattern).mean())
        lags, is_skipped = best.match(scores)
        assert is_skipped is not None
        middle = int(np.median(lags[:, anchor]))
        places = (np.arange(len(noise)) - middle).clip(0, len(noise) - 1)
        centred = Match(lags[:, places] - middle, is_skipped[:, places])
        return best._learnt(scores, centred).reaching(scores, centred)

    def widened(self, scores: Rows) -> "Warp":
        """With room for the lags of further traces, which may lie far from those seen."""
        reach = min(len(self.pattern) // 3, _FARTHEST)
        wide = replace(self, low=self.low - reach, high=self.high + reach)
        few = wide._few(scores)
        theirs = self.reaching(few, wide.match(few))
        return replace(self, low=min(self.low, theirs.low), high=max(self.high, theirs.high))

    def reaching(self, scores: Rows, match: Match) -> "Warp":
        lags = match.lags[match.moved(scores)[1]]
        low, high = np.percentile(lags, [0.2, 99.8]) if len(lags) else (0, 0)
        return replace(self, low=min(int(low), 0), high=max(int(high), 0))

    def _few(self, scores: Rows) -> Rows:
        cells = scores.size * (self.high - self.low + 1)
        return np.ascontiguousarray(
            scores[:: min(1 + cells // _WIDE_CELLS, len(scores) // 12 or 1)]
        )

    def _refined(self, scores: Rows) -> "Warp":
        for turn in range(_ROUNDS):
            some = self._few(scores)
            match = self.match(some)
            self = self._learnt(some, match)
            if turn + 1 >= _WIDE_ROUNDS:
                self = self.reaching(some, match)
        return self

    def _learnt(self, scores: Rows, match: Match) -> "Warp":
        """With the mean and the noise of the traces under this match."""
        moved, is_present = match.moved(scores)
        pattern = mean_where(moved, is_present)
        errors = (moved - pattern) * is_present
        variance = mean_where(np.square(errors), is_present) + _LEAST_VARIANCE
        usual = np.median(variance)
        variance = variance.clip(usual, _NOISIEST * usual)
        length = correlation_length((errors / np.sqrt(variance)).clip(-3, 3), _STIFFEST)
        return replace(
            self,
            reference=packed(pattern),
            log_variance=packed(np.log(variance)),
            stiffness=rounded(min(length, _STIFFEST)),
        )
