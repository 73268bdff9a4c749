"""A bounded sample of a capture, from all over it."""

import numpy as np

from study.traces.preprocessing.cutting import Surroundings, Window
from study.traces.preprocessing.step import Rows, Span
from study.traces.source import BLOCK_BYTES, TraceGroup

_MARGIN = 1024
_RUNS = 12
_LOOK_VALUES = 500_000
_LOOK_ROWS = 48, 480
_MOST_VALUES = 8_000_000
_FEWEST_ROWS = 12


def spread_over(group: TraceGroup, count: int) -> TraceGroup:
    """About `count` traces in memory, with their fields: runs of rows, from the first to the last.

    Runs cost few reads of a large file, and show what changes slowly.
    """
    runs = [np.arange(group.count)]
    if count < group.count:
        length = max(1, count // _RUNS)
        starts = np.linspace(0, group.count - length, min(_RUNS, count)).astype(np.int64)
        runs = [np.arange(start, start + length) for start in starts]
    rows = np.concatenate(runs)
    parts = [group.taken(rows)] if group.nbytes <= BLOCK_BYTES else map(group.taken, runs)
    values = np.concatenate([block for part in parts for block in part.blocks()])
    return TraceGroup.in_memory(values, {name: each[rows] for name, each in group.fields.items()})


def look_at(group: TraceGroup) -> Rows:
    """Enough traces to see, without labels, what is wrong with them."""
    count = int(np.clip(_LOOK_VALUES // group.samples, *_LOOK_ROWS))
    count = min(count, max(_FEWEST_ROWS, _MOST_VALUES // group.samples))
    return loaded(spread_over(group, count))


def surroundings(window: Span, profiling: TraceGroup, attack: TraceGroup | None) -> Window:
    """The window with a margin of the stored samples that both groups have, up to any padding."""
    (start, stop), groups = window, [profiling, attack] if attack else [profiling]
    first, end = max(start - _MARGIN, 0), min(stop + _MARGIN, *(each.samples for each in groups))
    if (first, end) != window and profiling.dtype.kind == "f":
        some = loaded(Window(first, end).apply(profiling.part(0, min(profiling.count, _RUNS))))
        padding = first + np.flatnonzero(np.isnan(some).all(axis=0))
        first = int(padding[padding < start].max(initial=first - 1)) + 1
        end = int(padding[padding >= stop].min(initial=end))
    return Surroundings(start, stop, start - first, end - stop)


def loaded(group: TraceGroup) -> Rows:
    return np.concatenate(list(group.blocks()))
