"""The steps that choose and average samples. The options settle them, so none is fitted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.preprocessing.step import Span, Step, changed_blocks
from study.traces.source import TraceGroup


def spans_in_words(spans: Iterable[Span]) -> str:
    """
    >>> spans_in_words([(170, 180), (520, 530)])
    '170:180,520:530'
    """
    return ",".join(f"{start}:{stop}" for start, stop in spans)


@dataclass(frozen=True)
class Window(Step):
    """The stored samples that are read."""

    name = "window"
    start: int
    stop: int

    def apply(self, traces: TraceGroup) -> TraceGroup:
        """Traces as long as the window itself are taken to be cut to it."""
        width = self.stop - self.start
        if traces.samples == width:
            return traces
        self.check_reached(traces)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            left, right, _ = samples.indices(width)
            return traces.read(first, end, rows, slice(self.position(left), self.position(right)))

        return replace(traces, samples=width, read=read)

    def check_reached(self, traces: TraceGroup) -> None:
        if traces.samples < self.stop:
            raise InputError(
                f"they have {traces.samples:,} samples, and the model reads {self.describe()}."
                " Give traces that were recorded as the study's were."
            )

    def describe(self) -> str:
        return f"samples {self.start}:{self.stop}"

    def position(self, sample: int) -> int:
        return self.start + sample


@dataclass(frozen=True)
class Surroundings(Window):
    """A window with the stored samples `before` and `after` it, for steps that need more to go by.

    Nobody has checked those samples, so what is missing or not finite becomes the trace's mean.
    """

    name = "surroundings"
    before: int
    after: int

    def apply(self, traces: TraceGroup) -> TraceGroup:
        width = self.before + self.stop - self.start + self.after
        if traces.samples == self.stop - self.start:
            needed, missing_before = slice(0, traces.samples), self.before
        else:
            self.check_reached(traces)
            end = min(self.stop + self.after, traces.samples)
            needed, missing_before = slice(self.position(0), end), 0
        missing = missing_before, width - missing_before - (needed.stop - needed.start)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            def completed(block: NDArray[Any]) -> NDArray[Any]:
                block = _finite(block)
                padded = np.pad(block, ((0, 0), missing), "mean") if any(missing) else block
                return padded[:, samples]

            return changed_blocks(traces, (first, end, rows), needed, completed)

        return replace(traces, samples=width, read=read)

    def position(self, sample: int) -> int:
        return self.start - self.before + sample


def _finite(block: NDArray[Any]) -> NDArray[Any]:
    if block.dtype.kind != "f" or (is_finite := np.isfinite(block)).all():
        return block
    totals = np.where(is_finite, block, 0).sum(axis=1, keepdims=True, dtype=np.float64)
    means = totals / np.maximum(is_finite.sum(axis=1, keepdims=True), 1)
    return np.where(is_finite, block, means.astype(block.dtype))


@dataclass(frozen=True)
class Keep(Step):
    """Some spans of its input, one after the other."""

    name = "keep"
    spans: list[list[int]]

    @staticmethod
    def of(columns: NDArray[np.int64]) -> "Keep":
        """
        >>> Keep.of(np.array([1, 2, 5])).spans
        [[1, 3], [5, 6]]
        """
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
        return Keep([[int(run[0]), int(run[-1]) + 1] for run in runs])

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        return np.concatenate([np.arange(start, stop) for start, stop in self.spans])

    def apply(self, traces: TraceGroup) -> TraceGroup:
        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            wanted = self.columns[samples]
            needed, places = slice(int(wanted[0]), int(wanted[-1]) + 1), wanted - wanted[0]
            return changed_blocks(traces, (first, end, rows), needed, lambda x: x[:, places])

        return replace(traces, samples=len(self.columns), read=read)

    def describe(self) -> str:
        return f"narrowed to {len(self.columns):,} samples"

    def position(self, sample: int) -> int:
        """The end of the output is the end of the last span."""
        last = len(self.columns) - 1
        return int(self.columns[min(sample, last)]) + max(0, sample - last)


@dataclass(frozen=True)
class Windows(Keep):
    """The user's windows, counted from the first sample that is read.

    Each is shortened to whole runs of `run` samples, so that no average joins two windows.
    """

    name = "windows"
    run: int = 1

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        whole = [np.arange(start, stop - (stop - start) % self.run) for start, stop in self.spans]
        return np.concatenate(whole)

    def describe(self) -> str:
        """The pipeline names them, in stored samples."""
        return ""


@dataclass(frozen=True)
class Average(Step):
    """The float32 mean of each run of `factor` samples. A shorter last run is dropped."""

    name = "average"
    factor: int

    def apply(self, traces: TraceGroup) -> TraceGroup:
        width, dtype = traces.samples // self.factor, np.dtype(np.float32)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            stored = slice(*map(self.position, samples.indices(width)[:2]))
            for block in traces.read(first, end, rows, stored):
                runs = np.ascontiguousarray(block).reshape(len(block), -1, self.factor)
                yield runs.mean(axis=2, dtype=np.float64)

        return replace(traces, samples=width, dtype=dtype, read=read, values_per_sample=self.factor)

    def describe(self) -> str:
        return f"averaged by {self.factor}"

    def position(self, sample: int) -> int:
        return sample * self.factor
