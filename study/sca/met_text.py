"""Finds what a key byte meets of the text, from nothing but a target's labels.

Leakage of the text moves all traces of one S-box input together, so a lead must count them once.
In DES that input is six bits from four bytes.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.aes import Bytes
from study.sca.intake.inputs import hashed
from study.sca.leakage import GUESSES, Fields, Target, is_power_of_two

TextReader = Callable[[Fields], Bytes]
"""Gives `Target.text_bytes`."""
MetBit = tuple[int, int, int]
"""A text byte's position, a bit of it, and the offset of the guess that undoes flipping it."""

_PROBED_TRACES = 16
_HASHED_GUESSES = 64
_FEWEST_GUESSES = 8
"""Fewer come from so few text bits that grouping by those alone would allow no claim."""


def text_reader(target: Target, fields: Fields) -> TextReader:
    """The first of these that applies. `fields` are of some traces to try the labels on.

    1. The text bits that are XORed with the guess, if they reach every bit of it.
    2. With 256 guesses, the byte at `target.text_position`.
    3. A number that texts share if they have the same labels under the first 64 guesses.
    """
    if is_power_of_two(target.guesses) and target.guesses >= _FEWEST_GUESSES:
        met = list(_met_bits(target, fields))
        reached = {0}
        for *_, offset in met:
            reached |= {each ^ offset for each in reached}
        if len(reached) == target.guesses:
            return partial(_gathered, target.text_field, met)
    if target.guesses == GUESSES:
        return partial(Target.text_bytes, target)
    # Numbered in order, no two of a narrow S-box's few inputs collide.
    known = np.unique(_hashed_labels(target, fields))
    return lambda fields: np.searchsorted(known, _hashed_labels(target, fields)).astype(np.uint8)


def _met_bits(target: Target, fields: Fields) -> Iterator[MetBit]:
    """The bits for which labels(text XOR bit, guess) = labels(text, guess XOR offset)."""
    name, count = target.text_field, len(fields[target.text_field])
    rows = np.arange(0, count, math.ceil(count / _PROBED_TRACES))
    guesses = target.shifted(np.arange(target.guesses), 0)
    # One call labels every probed trace under every guess.
    tiled = {each: values[rows].repeat(len(guesses), axis=0) for each, values in fields.items()}

    def table(text: Bytes) -> Bytes:
        labels = target.labels({**tiled, name: text}, np.tile(guesses, len(rows)))
        return labels.reshape(len(rows), len(guesses))

    unchanged = table(tiled[name])
    for position, bit in np.ndindex(fields[name].shape[1], 8):
        text = tiled[name].copy()
        text[:, position] ^= 1 << bit
        try:
            flipped = table(text)
        except InputError:  # the function does not take such a text
            continue
        candidates = np.flatnonzero((unchanged == flipped[:, :1]).all(axis=0)).tolist()
        offsets = (each for each in candidates if (unchanged[:, guesses ^ each] == flipped).all())
        if offset := next(offsets, 0):
            yield position, bit, offset


def _gathered(name: str, met: list[MetBit], fields: Fields) -> Bytes:
    values = np.zeros(len(fields[name]), np.uint8)
    for position, bit, offset in met:
        values ^= (fields[name][:, position] >> bit & 1) * np.uint8(offset & 255)
    return values


def _hashed_labels(target: Target, fields: Fields) -> NDArray[np.uint64]:
    zeros = np.zeros(len(fields[target.text_field]), np.uint64)
    guesses = range(min(target.guesses, _HASHED_GUESSES))
    labels = (target.labels(fields, target.shifted(zeros, each))[:, None] for each in guesses)
    return hashed(zeros, labels)
