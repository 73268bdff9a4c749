"""The interface behind which every format sits: named arrays that stay on disk until read."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
"""Opens a file or a stream anew."""

_SEEK_FROM = 1 << 12
"""Rows with more unwanted bytes than this are read one by one."""
_READ_BYTES = 1 << 25


class StoredArray(ABC):
    """An array whose shape and type are known, and whose values are read on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def load(self) -> NDArray[Any]:
        """The whole array, in memory."""

    @abstractmethod
    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        """`array[start:stop, columns]` of a two-dimensional array, up to `rows` rows at a time."""

    def transposed(self) -> "StoredArray":
        return _Transposed(self)


Arrays = Mapping[str, StoredArray]
"""By name, with slashes between a group and what it holds."""


def opener(path: Path) -> Opener:
    """Unbuffered, so that a narrow window of long rows costs only its own bytes."""
    return lambda: path.open("rb", buffering=0)


class LoadedArray(StoredArray):
    """For a format that cannot be read in part. It is loaded when first needed."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], NDArray[Any]]
    ) -> None:
        self.shape, self.dtype, self._load = shape, dtype, load

    @classmethod
    def of(cls, values: NDArray[Any]) -> "LoadedArray":
        return cls(values.shape, values.dtype, lambda: values)

    @cached_property
    def _values(self) -> NDArray[Any]:
        return self._load()

    def load(self) -> NDArray[Any]:
        return self._values

    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        for first in range(start, stop, rows):
            yield self._values[first : min(first + rows, stop), columns]


@dataclass
class FlatArray(StoredArray):
    """Rows at regular distances in a file."""

    open_file: Opener
    offset: int
    """The byte at which the first row starts."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    row_bytes: int = 0
    """The distance from one row to the next, if something else lies between them."""
    seeks_back: bool = True
    """False for a compressed stream."""

    def load(self) -> NDArray[Any]:
        count = self.shape[0] if self.shape else 1
        table = replace(self, shape=(count, math.prod(self.shape[1:])))
        return next(table.blocks(0, count, count, slice(None))).reshape(self.shape)

    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        left, right, _ = columns.indices(self.shape[1])
        size = self.dtype.itemsize
        stride, wanted = self.row_bytes or self.shape[1] * size, (right - left) * size
        per_read = 1 if stride - wanted > _SEEK_FROM else max(_READ_BYTES // stride, 1)
        with self.open_file() as file:
            for first in range(start, stop, rows):
                block = np.empty((min(rows, stop - first), right - left), self.dtype)
                for row in range(0, len(block), per_read):
                    part = block[row : row + per_read]
                    length = (len(part) - 1) * stride + wanted
                    file.seek(self.offset + (first + row) * stride + left * size)
                    if len(content := file.read(length)) < length:
                        raise EOFError("it is cut short")
                    part[:] = np.ndarray(part.shape, self.dtype, content, strides=(stride, size))
                yield block

    def transposed(self) -> StoredArray:
        if self.seeks_back:
            return super().transposed()
        return LoadedArray(self.shape[::-1], self.dtype, lambda: self.load().T)


class _Transposed(StoredArray):
    def __init__(self, stored: StoredArray) -> None:
        self._stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype

    def load(self) -> NDArray[Any]:
        return self._stored.load().T

    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        left, right, _ = columns.indices(self.shape[1])
        for first in range(start, stop, rows):
            wanted = slice(first, min(first + rows, stop))
            yield next(self._stored.blocks(left, right, right - left, wanted)).T

    def transposed(self) -> StoredArray:
        return self._stored


class Stacked(StoredArray):
    """Arrays of one width, one below the other; of each, its first `count` rows."""

    def __init__(self, parts: list[tuple[StoredArray, int]]) -> None:
        if len({part.shape[1:] for part, _ in parts}) > 1:
            raise ValueError("its parts have rows of different lengths")
        if any(part.shape[0] < count for part, count in parts):
            raise ValueError("a part has fewer rows than its index says")
        self._parts = parts
        self.shape = (sum(count for _, count in parts), *parts[0][0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part, _ in parts))

    def load(self) -> NDArray[Any]:
        return np.concatenate([part.load()[:count] for part, count in self._parts])

    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        for part, count in self._parts:
            if start < count and stop > 0:
                yield from part.blocks(max(start, 0), min(stop, count), rows, columns)
            start, stop = start - count, stop - count
