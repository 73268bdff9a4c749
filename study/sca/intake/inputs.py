"""Which traces share an input, and whether keys and texts are as if drawn at random."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.leakage import GUESSES, Fields, is_power_of_two

Numbers = NDArray[np.int64]
"""A number per trace that names its group, such as its input: the group's first row."""

TEXTS = ("plaintext", "ciphertext")

_FIXED_ABOVE_MEDIAN = 20
_FIXED_SHARE = 0.01
_UNEVEN_VARIANCE = 1.4
_UNEVEN_DEVIATIONS = 4.5
"""Random keys exceed either of these two in under 1% of captures."""


def is_recorded(fields: Fields, name: str) -> bool:
    """Whether the field is there. One that is all zero is a placeholder."""
    return name in fields and bool(fields[name].any())


def input_numbers(groups: Sequence[Fields], beside_text: Iterable[str] = ("key",)) -> Numbers:
    """Numbers the traces of all `groups` in turn, so that equal inputs get equal numbers.

    An input is a text together with the fields `beside_text`. Without a text, all inputs differ.

    >>> input_numbers([{"plaintext": np.array([[7], [9], [7]], np.uint8)}]).tolist()
    [0, 1, 0]
    """
    texts = [name for name in TEXTS if all(is_recorded(fields, name) for fields in groups)]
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


def distinct_rows(values: Bytes) -> tuple[Bytes, NDArray[np.intp]]:
    """Each different row once, and where each row is among those: `table[places]` is `values`."""
    rows = np.ascontiguousarray(values).view(f"V{values.shape[1] * values.itemsize}")[:, 0]
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return values[first], places


def is_first(numbers: Numbers) -> NDArray[np.bool_]:
    """Per trace, whether no earlier one has its number.

    >>> is_first(np.array([0, 1, 0, 3]))
    array([ True,  True, False,  True])
    """
    first = np.zeros(len(numbers), bool)
    first[np.unique(numbers, return_index=True)[1]] = True
    return first


def is_fixed(inputs: Numbers) -> NDArray[np.bool_]:
    """Per trace, whether its input is the fixed one of a fixed-against-random capture.

    Such an input has over 1% of the traces, and over 20 times as many as the median input.
    """
    _, which, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    most = max(_FIXED_ABOVE_MEDIAN * float(np.median(counts)), _FIXED_SHARE * len(inputs))
    return counts[which] > most


def are_few(key_bytes: Bytes, guesses: int = GUESSES) -> bool:
    """Whether some values are commoner than a fresh key per input would make them.

    A model can then learn labels from the text alone. The test is on the Walsh spectrum of the N
    key bytes k, one per input. For each of the 255 bit masks u other than 0:

        W(u) = Σ (−1)^(the number of bits set in u & k) / √N

    For random keys each W is standard normal. Keys are few if mean W² > 1.4 or max |W| > 4.5.
    With other than 256 `guesses`, both limits move so that random keys exceed them as seldom, and
    the spectrum is Fourier's unless they are a power of two.

    >>> keys = np.random.default_rng(0).integers(256, size=1000, dtype=np.uint8)
    >>> are_few(keys), are_few(keys.repeat(3)), are_few(keys & 127)
    (False, True, True)
    """
    counts = np.bincount(key_bytes, minlength=guesses)
    # Walsh's transform is Fourier's, with an axis for each bit.
    shape = [2] * int(math.log2(guesses)) if is_power_of_two(guesses) else [guesses]
    squares = abs(np.fft.fftn(counts.reshape(shape)).ravel()[1:]) ** 2 / len(key_bytes)
    most_mean = 1 + (_UNEVEN_VARIANCE - 1) * math.sqrt((GUESSES - 1) / (guesses - 1))
    most_square = _UNEVEN_DEVIATIONS**2 + 2 * math.log(guesses / GUESSES)
    return bool(squares.mean() > most_mean or squares.max() > most_square)


def follows_time(values: Bytes) -> bool:
    """Whether each value tells much about the next, as in runs or from a counter.

    Of the P = N(N − 1) / 2 ways to pick two of N positions, let E have equal values, and E₂ equal
    values and equal successors too. Independent values give E₂ ≈ E² / P. The test is
    E₂ > 2 E² / P + 20.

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
