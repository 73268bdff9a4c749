"""Where batches come from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from study.training.transfers import Pacer, to_device
from study.training.turns import aside

Indices = NDArray[np.int64]
Batch = tuple[torch.Tensor, torch.Tensor]

_GATHER_VALUES = 1 << 17
"""Batches are gathered together up to this many values: few calls, yet still in the cache."""
CARD_GATHER_VALUES = 1 << 22
_RANGE_ROWS = 2000


class BlockArray:
    """Rows kept in blocks, in their stored dtype.

    The blocks may be shared with other processes. They are never wrapped in a tensor, since torch
    would write through to them.
    """

    def __init__(self, blocks: Sequence[NDArray[Any]]) -> None:
        self.blocks = blocks
        self.starts = np.cumsum([0, *(len(block) for block in blocks)])
        self.resident: torch.Tensor | None = None
        """The rows on a card, once they are uploaded, with the bits that they are stored in."""

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(self.blocks[0].shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.blocks[0].dtype

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)

    def take(self, rows: Indices) -> NDArray[Any]:
        """A copy of these rows, in this order."""
        if len(self.blocks) == 1:
            return self.blocks[0].take(rows, axis=0)
        taken = np.empty((len(rows), *self.row_shape), self.dtype)
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        for owner in np.unique(owners):
            owned = owners == owner
            taken[owned] = self.blocks[owner][rows[owned] - self.starts[owner]]
        return taken

    def upload(self, device: torch.device) -> None:
        """Puts all rows on the device. If that fails, none is there."""
        like = torch.from_numpy(_signed(np.empty(0, self.dtype)))
        rows = like.new_empty((len(self), *self.row_shape), device=device)
        for start, block in zip(self.starts, self.blocks, strict=False):
            rows[start : start + len(block)] = torch.from_numpy(_signed(block.copy()))
        self.resident = rows


def _signed(values: NDArray[Any]) -> NDArray[Any]:
    """The same bits. torch can convert its wider unsigned types, but cannot index them."""
    is_wide = values.dtype.kind == "u" and values.itemsize > 1
    return values.view(f"i{values.itemsize}") if is_wide else values


@dataclass(frozen=True)
class Scaler:
    """A z-score per sample: (clip(value, low, high) − mean) × scale. A constant sample becomes 0.

    Without the clip, one glitched trace can flatten the scale of all the others or outvote a whole
    attack, and make a broken device look safe.
    """

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]

    @classmethod
    def fit(cls, inputs: BlockArray, count: int) -> "Scaler":
        """Each sample's range, mean and deviation, from the first `count` rows only."""
        low, high = _plausible_range(inputs.take(np.arange(0, count, -(-count // _RANGE_ROWS))))
        # Sums are taken around the first row, so that an offset costs no precision.
        origin = inputs.take(np.zeros(1, np.int64))[0].clip(low, high).astype(np.float64)
        total, squares = np.zeros_like(origin), np.zeros_like(origin)
        step = max(1, _GATHER_VALUES // origin.size)
        for start in range(0, count, step):
            shifted = (
                inputs.take(np.arange(start, min(start + step, count))).clip(low, high) - origin
            )
            total += shifted.sum(axis=0)
            squares += np.square(shifted).sum(axis=0)
        deviation = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
        return cls(low, high, (origin + total / count).astype(np.float32), scale.astype(np.float32))

    def apply(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        scaled = rows.astype(np.float32)
        np.minimum(np.maximum(scaled, self.low, out=scaled), self.high, out=scaled)
        scaled -= self.mean
        scaled *= self.scale
        return scaled


def _plausible_range(rows: NDArray[Any]) -> NDArray[np.float32]:
    """The middle 98% of each sample, widened by its own width each way: ±7σ of a Gaussian.

    A sample that hardly ever moves is not clipped, since its rare moves may be the leak.
    """
    trimmed = -(-len(rows) // 100)
    low, high = np.sort(rows, axis=0)[[trimmed % len(rows), -1 - trimmed % len(rows)]].astype(
        np.float32
    )
    width = np.where(high > low, high - low, np.inf)
    return np.array([low - width, high + width], np.float32)


def batch_sizes(count: int, batch_size: int) -> list[int]:
    """A lone last example joins the batch before it: batch normalisation needs two.

    >>> batch_sizes(10, 4), batch_sizes(9, 4)
    ([4, 4, 2], [4, 5])
    """
    sizes, rest = [batch_size] * (count // batch_size), count % batch_size
    if rest == 1 and sizes:
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


class Examples(ABC):
    """Labelled inputs, ready for a network on `device`.

    Inputs that are not on the card are streamed to it, in their stored type, as they are needed.
    """

    is_random: ClassVar[bool] = False
    """Whether `prepare` may draw random numbers, and so must get one batch at a time."""

    def __init__(self, inputs: BlockArray, labels: NDArray[Any], device: torch.device) -> None:
        self.device, self.row_values = device, math.prod(inputs.row_shape)
        self.labels = to_device(labels.astype(np.int64), device)
        is_there = inputs.resident is not None and inputs.resident.device.type == device.type
        self.resident = inputs.resident if is_there else None
        self._inputs, self._dtype = inputs, torch.from_numpy(np.empty(0, inputs.dtype)).dtype

    @abstractmethod
    def prepare(self, values: torch.Tensor) -> torch.Tensor:
        """A network's inputs, from a copy of some stored rows."""

    def inputs_from(self, gathered: torch.Tensor) -> torch.Tensor:
        """`gathered` holds rows of `resident` or of `streamed`."""
        return self.prepare(gathered.view(self._dtype))

    def streamed(self, rows: Indices) -> torch.Tensor:
        with aside():
            values = _signed(self._inputs.take(rows))
        return to_device(values, self.device)

    def batches(self, rows: Indices, batch_size: int) -> Iterator[Batch]:
        sizes, pacer = batch_sizes(len(rows), batch_size), Pacer(self.device)
        values = _GATHER_VALUES if self.device.type == "cpu" else CARD_GATHER_VALUES
        per_gather = 1 if self.is_random else max(1, values // (batch_size * self.row_values))
        for first in range(0, len(sizes), per_gather):
            group = sizes[first : first + per_gather]
            chosen = rows[first * batch_size :][: sum(group)]
            places = to_device(chosen, self.device)
            gathered = self.streamed(chosen) if self.resident is None else self.resident[places]
            inputs, labels = self.inputs_from(gathered), self.labels[places]
            yield from zip(inputs.split(group), labels.split(group), strict=True)
            pacer.wait()


class ScaledExamples(Examples):
    """Scales rows as they are needed, so that no float copy of the data ever exists."""

    def __init__(
        self, inputs: BlockArray, labels: NDArray[Any], scaler: Scaler, device: torch.device
    ) -> None:
        super().__init__(inputs, labels, device)
        parts = np.array([scaler.low, scaler.high, scaler.mean, scaler.scale], np.float32)
        self._scaler = to_device(parts, device)

    def prepare(self, values: torch.Tensor) -> torch.Tensor:
        low, high, mean, scale = self._scaler
        return values.float().clamp_(low, high).sub_(mean).mul_(scale)
