"""Traces with their texts and keys, whatever format they came from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from study.traces.arrays import LoadedArray

BLOCK_BYTES = 1 << 25
"""Traces are read, and shared with workers, in blocks of about this size."""

FIELD_NAMES = ("plaintext", "ciphertext", "key")
GROUP = "group"
"""The field that puts each trace into one of the two groups of a t-test: 0 or 1."""

BlockReader = Callable[[int, int, int, slice], Iterator[NDArray[Any]]]
"""(first row, end row, most rows per block, samples) to blocks shaped (rows, samples)."""

_ALL = slice(None)
_BLOCKS_PER_GATHER = 4


@dataclass(frozen=True)
class TraceGroup:
    """Traces in acquisition order. Their samples stay on disk until `blocks` is called."""

    count: int
    samples: int
    dtype: np.dtype[Any]
    fields: Mapping[str, NDArray[np.uint8]]
    """Each shaped (count, bytes): `FIELD_NAMES`, and any `masks`, `labels`, `data` and `group`."""
    read: BlockReader
    values_per_sample: int = 1
    """How many stored values are read for each."""
    is_simulated: bool = False

    @classmethod
    def in_memory(cls, traces: NDArray[Any], fields: Mapping[str, NDArray[np.uint8]]) -> Self:
        """`traces` is shaped (count, samples)."""
        count, samples = traces.shape
        return cls(count, samples, traces.dtype, fields, LoadedArray.of(traces).blocks)

    @property
    def nbytes(self) -> int:
        return self.count * self.samples * self.dtype.itemsize

    def blocks(self, samples: slice = _ALL) -> Iterator[NDArray[Any]]:
        """Contiguous blocks of rows, in the stored dtype and this machine's byte order."""
        width = len(range(self.samples)[samples]) * self.values_per_sample
        rows = max(1, BLOCK_BYTES // (width * self.dtype.itemsize))
        for block in self.read(0, self.count, rows, samples):
            yield np.ascontiguousarray(block, self.dtype.newbyteorder("="))

    def part(self, start: int, stop: int) -> "TraceGroup":
        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            return self.read(start + first, start + end, rows, samples)

        fields = {name: values[start:stop] for name, values in self.fields.items()}
        return replace(self, count=stop - start, fields=fields, read=read)

    def only(self, keep: NDArray[np.bool_]) -> "TraceGroup":
        return self.taken(np.flatnonzero(keep))

    def taken(self, order: NDArray[np.int64]) -> "TraceGroup":
        """These rows, each at most once, in this order."""
        if len(order) and (np.diff(order) == 1).all():
            return self.part(int(order[0]), int(order[-1]) + 1)

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            if (np.diff(order[first:end]) > 0).all():
                yield from self._ascending(order[first:end], rows, samples)
                return
            for start in range(first, end, _BLOCKS_PER_GATHER * rows):
                wanted = order[start : min(start + _BLOCKS_PER_GATHER * rows, end)]
                ascending, places = np.unique(wanted, return_inverse=True)
                gathered = np.concatenate(list(self._ascending(ascending, rows, samples)))
                yield from (gathered[places[at : at + rows]] for at in range(0, len(wanted), rows))

        fields = {name: values[order] for name, values in self.fields.items()}
        return replace(self, count=len(order), fields=fields, read=read)

    def _ascending(
        self, wanted: NDArray[np.int64], rows: int, samples: slice
    ) -> Iterator[NDArray[Any]]:
        """Gaps of more than a block are not read."""
        for span in np.split(wanted, np.flatnonzero(np.diff(wanted) > rows) + 1):
            position = int(span[0])
            for block in self.read(position, int(span[-1]) + 1, rows, samples):
                low, high = np.searchsorted(span, [position, position + len(block)])
                if low < high:
                    yield block[span[low:high] - position]
                position += len(block)

    def followed_by(self, other: "TraceGroup") -> "TraceGroup":
        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
            for group, offset in ((self, 0), (other, self.count)):
                start, stop = max(first - offset, 0), min(end - offset, group.count)
                if start < stop:
                    yield from group.read(start, stop, rows, samples)

        shared = [name for name in self.fields if name in other.fields]
        fields = {name: np.concatenate([self.fields[name], other.fields[name]]) for name in shared}
        dtype = np.result_type(self.dtype, other.dtype)
        return replace(self, count=self.count + other.count, dtype=dtype, fields=fields, read=read)


@dataclass(frozen=True)
class TraceSource:
    """An opened file. Without an attack group, the study splits `profiling`."""

    name: str
    profiling: TraceGroup
    attack: TraceGroup | None = None
    inventory: str = ""
    """What the file holds, for messages."""

    @property
    def groups(self) -> list[TraceGroup]:
        return [self.profiling] if self.attack is None else [self.profiling, self.attack]

    @property
    def is_simulated(self) -> bool:
        return any(group.is_simulated for group in self.groups)

    def with_groups(self, groups: list[TraceGroup]) -> "TraceSource":
        return replace(self, profiling=groups[0], attack=groups[1] if len(groups) > 1 else None)
