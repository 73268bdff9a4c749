"""The interface behind which every trace format sits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 1 << 25
"""Traces are read, and shared with workers, in blocks of about this size."""

FIELD_NAMES = ("plaintext", "ciphertext", "key")

BlockReader = Callable[[int, int, int], Iterator[NDArray[Any]]]
"""(first row, end row, rows per block) to blocks shaped (rows, samples)."""


@dataclass(frozen=True)
class TraceGroup:
    """Traces in acquisition order. Their samples stay on disk until `blocks` is called."""

    count: int
    samples: int
    dtype: np.dtype[Any]
    fields: Mapping[str, NDArray[np.uint8]]
    """Those of `FIELD_NAMES` that the file has, each shaped (count, bytes)."""
    read: BlockReader

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Contiguous blocks of rows, in the stored dtype and this machine's byte order."""
        rows = max(1, BLOCK_BYTES // (self.samples * self.dtype.itemsize))
        for block in self.read(0, self.count, rows):
            yield np.ascontiguousarray(block, self.dtype.newbyteorder("="))

    def part(self, start: int, stop: int) -> "TraceGroup":
        def read(first: int, end: int, rows: int) -> Iterator[NDArray[Any]]:
            return self.read(start + first, start + end, rows)

        fields = {name: values[start:stop] for name, values in self.fields.items()}
        return TraceGroup(stop - start, self.samples, self.dtype, fields, read)


@dataclass(frozen=True)
class TraceSource:
    """An opened file. Without an attack group, the study splits `profiling`."""

    name: str
    profiling: TraceGroup
    attack: TraceGroup | None = None

    @property
    def groups(self) -> list[TraceGroup]:
        return [self.profiling] if self.attack is None else [self.profiling, self.attack]


def sliced_blocks(array: Any, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
    """Blocks of anything that slices by rows."""
    for first in range(start, stop, rows):
        yield array[first : min(first + rows, stop)]
