"""Which texts a capture's traces belong to, where that is not the same row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from study.errors import InputError
from study.traces.source import TraceGroup
from study.words import counted


class Stretch(NamedTuple):
    """The traces from `start` to before `stop` belong to the texts that lie `offset` rows on."""

    start: int
    stop: int
    offset: int


def repaired(group: TraceGroup, stretches: Sequence[Stretch]) -> TraceGroup:
    """The traces of these stretches, each with its own texts. Without stretches, all of them."""
    if not stretches:
        return group
    if max(stop + max(offset, 0) for _, stop, offset in stretches) > group.count:
        raise InputError("it has fewer traces than in this run. Give another --out.")
    rows = np.concatenate([np.arange(start, stop) for start, stop, _ in stretches])
    texts = np.concatenate([np.arange(start, stop) + offset for start, stop, offset in stretches])
    return replace(group.taken(rows), fields={k: v[texts] for k, v in group.fields.items()})


def describe_slips(stretches: Sequence[Stretch]) -> str:
    """
    >>> describe_slips([Stretch(0, 490, 0), Stretch(510, 800, -1)])
    'from about row 500 on, each trace belongs to the text 1 row earlier'
    """
    first = next(index for index, each in enumerate(stretches) if each.offset)
    start, _, offset = stretches[first]
    row = f"about row {(stretches[first - 1].stop + start) // 2:,}" if first else "row 0"
    more = sum(a.offset != b.offset for a, b in pairwise(stretches[first:]))
    return (
        f"from {row} on, each trace belongs to the text {counted(abs(offset), 'row')} "
        + ("earlier" if offset < 0 else "later")
        + (f", and that changes at {counted(more, 'more row')}" if more else "")
    )
