"""Subtracts what a known text leaks, where that lies on top of the key's leakage."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from study.traces.preprocessing.sampling import loaded, spread_over
from study.traces.preprocessing.step import Rows, Step
from study.traces.source import TraceGroup

_FITTED_TRACES = 300, 4000
_FITTED_VALUES = 1 << 23
_LEAST_SHARE = 0.12
"""Of a sample's variance. The bits of a text explain up to half of that of an S-box's output."""
_BEYOND_CHANCE = 60
"""In χ², with eight degrees of freedom."""
_MOST_LEAKS = 2048
_SAMPLES_PER_PASS = 8192


@dataclass(frozen=True)
class WithoutText(Step):
    """The only step that reads a text. Traces that come without it pass unchanged."""

    name = "without_text"
    text: str
    """The field."""
    leaks: list[list[float]]
    """Each has a sample, a byte of the text, and what its bits add there, the highest first."""

    @classmethod
    def seen_in(cls, traces: TraceGroup, text: str) -> Self | None:
        """By a regression of each sample on each byte's bits. No input of `traces` may repeat."""
        fewest, most = _FITTED_TRACES
        if traces.count < fewest:
            return None
        some = spread_over(
            traces, min(max(_FITTED_VALUES // traces.samples, fewest), most, traces.count)
        )
        stored = loaded(some)
        found: list[tuple[float, list[float]]] = []
        for left in range(0, some.samples, _SAMPLES_PER_PASS):
            values = stored[:, left : left + _SAMPLES_PER_PASS].astype(np.float64)
            found += _leaks(values - values.mean(axis=0), some.fields[text], left)
        strongest = sorted(found, reverse=True)[:_MOST_LEAKS]
        return cls(text, sorted(leak for _, leak in strongest)) if found else None

    @cached_property
    def samples(self) -> NDArray[np.int64]:
        """Those that change."""
        return np.unique([int(leak[0]) for leak in self.leaks])

    @cached_property
    def _weights(self) -> NDArray[np.float32]:
        """What each bit of the text adds to each of `samples`."""
        leaks = np.array(self.leaks)
        places, bytes_ = np.searchsorted(self.samples, leaks[:, 0]), leaks[:, 1].astype(int)
        weights = np.zeros((bytes_.max() + 1, 8, len(self.samples)), np.float32)
        weights[bytes_, :, places] = leaks[:, 2:]
        return weights.reshape(-1, len(self.samples))

    def apply(self, traces: TraceGroup) -> TraceGroup:
        if self.text not in traces.fields:
            return traces
        changed, weights = self.samples, self._weights
        texts = traces.fields[self.text][:, : len(weights) // 8]

        def read(first: int, end: int, rows: int, samples: slice) -> Iterator[Rows]:
            left, right, _ = samples.indices(traces.samples)
            is_read = (left <= changed) & (changed < right)
            for block in traces.read(first, end, rows, samples):
                values, bits = block.astype(np.float32), _bits(texts[first : first + len(block)])
                values[:, changed[is_read] - left] -= bits @ weights[:, is_read]
                first += len(block)
                yield values

        return replace(traces, dtype=np.dtype(np.float32), read=read)

    def describe(self) -> str:
        return f"without what the {self.text} leaks"


def _leaks(
    values: NDArray[np.float64], texts: NDArray[np.uint8], left: int
) -> Iterator[tuple[float, list[float]]]:
    """Each with its share of the variance. `values` are centred, and start at sample `left`."""
    total = np.maximum(np.square(values).sum(axis=0), 1e-300)
    for byte, column in enumerate(texts.T):
        bits = _bits(column[:, None]).astype(np.float64)
        bits -= bits.mean(axis=0)
        products = bits.T @ values
        weights = np.linalg.pinv(bits.T @ bits) @ products
        shares = (weights * products).sum(axis=0) / total
        for at in np.flatnonzero(shares > _LEAST_SHARE + _BEYOND_CHANCE / len(values)).tolist():
            yield shares[at], [left + at, byte, *(float(f"{w:.4g}") for w in weights[:, at])]


def _bits(texts: NDArray[np.uint8]) -> NDArray[np.float32]:
    return np.unpackbits(texts, axis=1) - np.float32(0.5)
