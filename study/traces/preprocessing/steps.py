"""The preprocessing steps. To add one, subclass `Step` and list it in `STEPS`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.options import ReadOptions
from study.traces.source import TraceGroup


@dataclass(frozen=True)
class Step(ABC):
    """Its fields are all that it knows. They are stored as JSON, with the run and each model."""

    name: ClassVar[str]

    @classmethod
    def fit(cls, profiling: TraceGroup, options: ReadOptions) -> Self | None:
        """The step that these profiling traces call for, if any. Earlier steps have been applied.

        A step that the options alone settle, such as the window, is not fitted.
        """
        return None

    @abstractmethod
    def apply(self, traces: TraceGroup) -> TraceGroup:
        """Reads nothing yet: each block is changed as it is read."""

    @abstractmethod
    def describe(self) -> str:
        """A few words for the plan and the report."""

    def position(self, sample: int) -> int:
        """Where a sample of its output lies in its input."""
        return sample


@dataclass(frozen=True)
class Window(Step):
    name = "window"
    start: int
    stop: int

    def apply(self, traces: TraceGroup) -> TraceGroup:
        """Traces as long as the window itself are taken to be cut to it."""
        width = self.stop - self.start
        if traces.samples == width:
            return traces
        if traces.samples < self.stop:
            raise InputError(
                f"they have {traces.samples:,} samples, and the model reads {self.describe()}."
                " Give traces that were recorded as the study's were."
            )

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            left, right, _ = samples.indices(width)
            return traces.read(first, end, rows, slice(self.position(left), self.position(right)))

        return replace(traces, samples=width, read=read)

    def describe(self) -> str:
        return f"samples {self.start}:{self.stop}"

    def position(self, sample: int) -> int:
        return self.start + sample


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


STEPS: list[type[Step]] = [Window, Average]
"""In the order in which they are fitted and applied."""
