"""One pass over the samples before any training, since broken traces look like a safe device."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.source import TraceGroup

_LARGEST_VALUE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Scan:
    row_hashes: NDArray[np.uint64]
    """Of each trace's samples as float32, so that the file's format does not matter."""
    is_flat: NDArray[np.bool_]
    """Traces whose samples are all equal, such as padding."""


def scan(group: TraceGroup) -> Scan:
    digests, is_flat = bytearray(), []
    for block in group.blocks():
        lows, highs = block.min(axis=1), block.max(axis=1)
        is_finite = np.maximum(abs(lows.astype(float)), abs(highs.astype(float))) <= _LARGEST_VALUE
        if not is_finite.all():
            row = len(digests) // 8 + int(is_finite.argmin())
            raise InputError(f"trace {row} (counting from 0) holds NaN or infinity. Remove it.")
        is_flat.append((lows == highs) & (group.samples > 1))
        for trace in block:
            digests += hashlib.sha256(trace.astype("<f4").data).digest()[:8]
    return Scan(np.frombuffer(digests, "<u8"), np.concatenate(is_flat))


def identities(group: TraceGroup, scanned: Scan) -> NDArray[np.uint64]:
    """A number per measurement. Coarse traces can be equal by chance; their texts are not."""
    identity = scanned.row_hashes
    for column in group.fields.get("plaintext", group.fields.get("ciphertext", np.empty((0, 0)))).T:
        identity = identity * np.uint64(257) + column
    return identity
