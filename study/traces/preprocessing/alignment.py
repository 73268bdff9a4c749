"""What the steps that move samples share: a stored reference, and how a trace is moved onto it."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.traces.preprocessing.packing import unpacked
from study.traces.preprocessing.step import Rows, TraceChange

LONGEST_REFERENCE = 1 << 15


class Match(NamedTuple):
    """Sample t of the reference is sample t + lag of a trace."""

    lags: NDArray[np.int32]
    """Shaped (traces, samples), or (traces, 1) for whole-trace shifts."""
    is_skipped: NDArray[np.bool_] | None = None
    """Where the trace has nothing for the reference's sample, such as a delay that it lacks."""

    def moved(self, traces: Rows) -> tuple[Rows, NDArray[np.bool_]]:
        """The traces in the reference's time, and which of those samples they really have."""
        samples = traces.shape[1]
        places = np.arange(samples, dtype=np.int32) + self.lags
        is_present = (places >= 0) & (places < samples)
        if self.is_skipped is not None:
            is_present &= ~self.is_skipped
        places = places.clip(0, samples - 1) + samples * np.arange(len(traces))[:, None]
        return traces.take(places), is_present

    def with_still_pattern(self, traces: Rows) -> Rows:
        """Traces with only their pattern moved into step. Hum stays whole, where it was."""
        centred = traces - traces.mean(axis=1, keepdims=True, dtype=np.float64)
        moved, is_present = self.moved(centred)
        pattern = mean_where(moved, is_present)
        rows, columns = np.nonzero(is_present)
        places = columns + np.broadcast_to(self.lags, traces.shape)[rows, columns]
        centred[rows, places] = moved[rows, columns] - pattern[columns]
        # What the pattern does not cover looks like noise, so the best covered traces are given.
        covered = is_present.mean(axis=1)
        return np.asarray(centred[covered >= min(0.85, np.percentile(covered, 80))] + pattern)


@dataclass(frozen=True)
class Alignment(TraceChange):
    """Moves samples, and never interpolates. One that a trace lacks is taken from the reference.

    Traces are matched in standard scores, so their offset and gain do not matter.
    """

    keeps_dtype = True
    reference: str
    """The packed mean of the aligned, standardised traces."""
    start: int
    """Where the reference begins. What lies outside it moves with its nearer end."""
    low: int
    high: int
    """The least and the greatest lag that fitting saw."""

    @cached_property
    def pattern(self) -> Rows:
        return unpacked(self.reference)

    @abstractmethod
    def match(self, scores: Rows) -> Match:
        """For standardised traces that are as long as the reference."""

    def match_of(self, traces: Rows) -> Match:
        """For whole traces in any unit."""
        lags, is_skipped = self.match(standardised(traces[:, self._stretch]))
        outside = (0, 0), (self.start, traces.shape[1] - self._stretch.stop)
        if is_skipped is not None and any(outside[1]):
            lags, is_skipped = np.pad(lags, outside, "edge"), np.pad(is_skipped, outside)
        return Match(lags, is_skipped)

    @property
    def _stretch(self) -> slice:
        return slice(self.start, self.start + len(self.pattern))

    def changed(self, traces: Rows) -> Rows:
        moved, is_present = self.match_of(traces).moved(traces)
        mean, deviation = moments(traces[:, self._stretch])
        rows, columns = np.nonzero(~is_present[:, self._stretch])
        filling = mean[rows, 0] + deviation[rows, 0] * self.pattern[columns]
        if moved.dtype.kind in "iu":
            limits = np.iinfo(moved.dtype)
            filling = np.rint(filling).clip(limits.min, limits.max)
        moved[rows, self.start + columns] = filling
        return moved


def moments(traces: Rows) -> tuple[Rows, Rows]:
    """Each trace's mean and deviation, shaped (traces, 1)."""
    values = traces.astype(np.float64)
    return values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)


def standardised(traces: Rows) -> Rows:
    """Each trace with mean 0 and deviation 1, as float32. A flat one becomes 0."""
    mean, deviation = moments(traces)
    return np.ascontiguousarray((traces - mean) / np.where(deviation > 0, deviation, 1), np.float32)


def mean_where(values: Rows, is_present: NDArray[np.bool_]) -> Rows:
    """Per sample, the mean over the traces that have it, or 0."""
    counts = np.maximum(is_present.sum(axis=0), 1)
    return np.asarray((values * is_present).sum(axis=0) / counts, np.float32)


def likeness(scores: Rows, match: Match, pattern: Rows) -> Rows:
    """Per trace, −log(1 − r²) × the share of samples that it has, for its correlation r > 0.

    This is twice the log-likelihood per sample that the pattern gains over white noise.
    """
    moved, is_present = match.moved(scores)
    moved *= is_present
    energy = np.square(moved).sum(axis=1) * (is_present @ np.square(pattern))
    squared = np.square((moved @ pattern).clip(0)) / np.maximum(energy, 1e-12)
    return np.asarray(-np.log1p(-squared.clip(0, 1 - 1e-5)) * is_present.mean(axis=1))


def correlation_length(errors: Rows, lags: int) -> float:
    """1 + 2 Σ r(k)² over the first lags of the autocorrelation r: the samples that count as one."""
    spectrum = np.square(abs(np.fft.rfft(errors, errors.shape[1] + lags))).mean(axis=0)
    sums = np.fft.irfft(spectrum, errors.shape[1] + lags)[: lags + 1]
    return float(1 + 2 * np.square(sums[1:] / max(sums[0], 1e-12)).sum())


def unmoved(traces: Rows) -> Match:
    return Match(np.zeros((len(traces), 1), np.int32))
