"""One pass over the samples before any training, since broken traces look like a safe device."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.source import TraceGroup

_LARGEST_VALUE = float(np.finfo(np.float32).max)
_FLAT_FROM = 8
"""A trace of fewer samples can be flat by chance."""


@dataclass(frozen=True)
class Scan:
    row_hashes: NDArray[np.uint64]
    """A hash of each trace's samples as float32, so that the file's format does not matter."""
    is_flat: NDArray[np.bool_]
    """Traces whose samples are all equal, such as padding."""
    constant_samples: int
    """How many samples have one value in all traces that are not flat."""


def scan(group: TraceGroup) -> Scan:
    """Hashes every trace, finds what is flat or constant, and refuses NaN and infinity."""
    digests, is_flat = bytearray(), []
    first, varies = None, np.zeros(group.samples, bool)
    for block in group.blocks():
        lows, highs = block.min(axis=1).astype(float), block.max(axis=1).astype(float)
        if not (is_finite := np.maximum(abs(lows), abs(highs)) <= _LARGEST_VALUE).all():
            row = len(digests) // 8 + int(is_finite.argmin())
            raise InputError(f"trace {row} (counting from 0) holds NaN or infinity. Remove it.")
        is_flat.append((lows == highs) & (group.samples >= _FLAT_FROM))
        if len(live := block[~is_flat[-1]]):
            first = live[0].copy() if first is None else first
            varies |= (live != first).any(axis=0)
        for trace in block:
            digests += hashlib.sha256(trace.astype("<f4").data).digest()[:8]
    return Scan(np.frombuffer(digests, "<u8"), np.concatenate(is_flat), int((~varies).sum()))
