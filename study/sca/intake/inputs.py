"""Which traces share an input, and whether keys and texts are as if drawn at random."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.leakage import Fields

Numbers = NDArray[np.int64]
"""One per trace. Each is the first row that has the same input, or whatever else is numbered."""

_FIXED_ABOVE_MEDIAN = 20
_FIXED_SHARE = 0.01
_UNEVEN_VARIANCE = 1.4
_UNEVEN_DEVIATIONS = 4.5
"""Random keys exceed either of these two in under 1% of captures."""


def input_numbers(groups: Sequence[Fields], beside_text: Iterable[str] = ("key",)) -> Numbers:
    """Through all `groups` in turn. An input is a text together with these other fields."""
    texts = [
        name
        for name in ("plaintext", "ciphertext")
        if all(name in fields and fields[name].any() for fields in groups)
    ]
    counts = [len(next(iter(fields.values()), ())) for fields in groups]
    if not texts:
        return np.arange(sum(counts))
    names = [texts[0], *(name for name in beside_text if all(name in each for each in groups))]
    hashes = [
        hashed(np.zeros(count, np.uint64), [fields[name] for name in names])
        for fields, count in zip(groups, counts, strict=True)
    ]
    _, first, which = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    return first[which]


def hashed(start: NDArray[np.uint64], arrays: Iterable[Bytes]) -> NDArray[np.uint64]:
    """Mixes each trace's bytes into its value in `start`."""
    for column in (column for array in arrays for column in array.T):
        start = (start ^ (start >> np.uint64(32)) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return start


def is_first(numbers: Numbers) -> NDArray[np.bool_]:
    """Per trace, whether no earlier one has its number.

    >>> is_first(np.array([0, 1, 0, 3]))
    array([ True,  True, False,  True])
    """
    first = np.zeros(len(numbers), bool)
    first[np.unique(numbers, return_index=True)[1]] = True
    return first


def is_fixed(inputs: Numbers) -> NDArray[np.bool_]:
    """Per trace, whether its input is the fixed one of a fixed-against-random capture."""
    _, which, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    most = max(_FIXED_ABOVE_MEDIAN * float(np.median(counts)), _FIXED_SHARE * len(inputs))
    return counts[which] > most


def are_few(key_bytes: Bytes) -> bool:
    """Whether some values are commoner than a fresh key per input would make them.

    A model can then learn labels from the text alone. The measure is the Walsh spectrum of the
    values' counts: for random keys, each of its 255 terms is a standard normal variable.

    >>> keys = np.random.default_rng(0).integers(256, size=1000, dtype=np.uint8)
    >>> are_few(keys), are_few(keys.repeat(3)), are_few(keys & 127)
    (False, True, True)
    """
    values = np.arange(256)
    signs = (-1.0) ** np.bitwise_count(values[1:, None] & values)
    squares = (signs @ np.bincount(key_bytes, minlength=256)) ** 2 / len(key_bytes)
    return bool(squares.mean() > _UNEVEN_VARIANCE or squares.max() > _UNEVEN_DEVIATIONS**2)


def follows_time(values: Bytes) -> bool:
    """Whether each value tells much about the next, as in runs or from a counter.

    Among independent values, two neighbouring pairs are equal as often as two single values are,
    squared. Here they are equal over twice as often.

    >>> drawn = np.random.default_rng(0).integers(256, size=1000, dtype=np.uint8)
    >>> [follows_time(each) for each in (drawn, drawn.repeat(2), np.arange(1000).astype(np.uint8))]
    [False, True, True]
    """

    def equal_couples(numbers: NDArray[np.integer]) -> float:
        counts = np.bincount(numbers).astype(float)
        return float(counts @ (counts - 1)) / 2

    couples = max(len(values) * (len(values) - 1) / 2, 1)
    expected = equal_couples(values) ** 2 / couples
    return equal_couples(values[:-1] * np.int64(256) + values[1:]) > 2 * expected + 20
