"""What a preprocessing step is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from study.traces.source import BLOCK_BYTES, TraceGroup

if TYPE_CHECKING:
    from study.traces.preprocessing.fitting import Fitting

Span = tuple[int, int]
"""(start, stop) in samples, with the stop excluded."""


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
    change: Callable[[NDArray[Any]], NDArray[Any]],
) -> Iterator[NDArray[Any]]:
    """`change` of the `needed` samples, for `rows` = (first, end, most per block).

    A step may need far more samples than it gives, so it reads few rows at once and joins them.
    """
    first, end, most = rows
    width = max(1, len(range(traces.samples)[needed])) * traces.values_per_sample
    at_once = max(1, min(most, BLOCK_BYTES // (8 * width)))
    waiting: list[NDArray[Any]] = []
    count = 0
    for block in traces.read(first, end, at_once, needed):
        if count + len(block) > most:
            yield np.concatenate(waiting)
            waiting, count = [], 0
        waiting.append(change(block))
        count += len(block)
    if waiting:
        yield np.concatenate(waiting)


def trace_by_trace(
    traces: TraceGroup, change: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike
) -> TraceGroup:
    """The group after a `change` that needs whole traces and keeps their length."""

    def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
        def cut(block: NDArray[Any]) -> NDArray[Any]:
            return np.ascontiguousarray(change(block)[:, samples], dtype)

        return changed_blocks(traces, (first, end, rows), slice(None), cut)

    return replace(traces, dtype=np.dtype(dtype), read=read)
