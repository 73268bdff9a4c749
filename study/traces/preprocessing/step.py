"""What a preprocessing step is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from study.traces.source import BLOCK_BYTES, TraceGroup

if TYPE_CHECKING:
    from study.traces.preprocessing.fitting import Fitting

Span = tuple[int, int]
"""(start, stop) in samples, with the stop excluded."""

Rows = NDArray[Any]
"""Traces in memory, shaped (traces, samples)."""

_WORKING_VALUES = 1 << 20


@dataclass(frozen=True)
class Step(ABC):
    """Its fields are all that it knows. They are stored as JSON, with the run and each model."""

    name: ClassVar[str]

    @classmethod
    def fit(cls, fitting: "Fitting") -> "Step | None":
        """The step that these traces call for, if any. Earlier steps have been applied to them.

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


def changed_blocks(
    traces: TraceGroup,
    rows: tuple[int, int, int],
    needed: slice,
    change: Callable[[Rows], Rows],
) -> Iterator[Rows]:
    """`change` of the `needed` samples, for `rows` = (first, end, most per block).

    A step may need far more samples than it gives, so it reads few rows at once and joins them.
    """
    first, end, most = rows
    width = max(1, len(range(traces.samples)[needed])) * traces.values_per_sample
    at_once = max(1, _WORKING_VALUES // width)
    waiting: list[Rows] = []
    count = 0
    per_read = max(1, min(most, BLOCK_BYTES // (width * traces.dtype.itemsize)))
    for block in traces.read(first, end, per_read, needed):
        if count + len(block) > most:
            yield np.concatenate(waiting)
            waiting, count = [], 0
        waiting += [change(block[row : row + at_once]) for row in range(0, len(block), at_once)]
        count += len(block)
    if waiting:
        yield np.concatenate(waiting)


@dataclass(frozen=True)
class TraceChange(Step):
    """A step whose output for a trace depends on that trace alone, and is as long."""

    keeps_dtype: ClassVar[bool] = False
    """True if it only moves samples. Otherwise it gives float32."""

    @abstractmethod
    def changed(self, traces: Rows) -> Rows:
        """Whole traces, shaped (traces, samples), after this step."""

    def apply(self, traces: TraceGroup) -> TraceGroup:
        dtype = traces.dtype.newbyteorder("=") if self.keeps_dtype else np.dtype(np.float32)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Rows]:
            def cut(block: Rows) -> Rows:
                return np.ascontiguousarray(self.changed(block)[:, samples], dtype)

            return changed_blocks(traces, (first, end, rows), slice(None), cut)

        return replace(traces, dtype=dtype, read=read)
