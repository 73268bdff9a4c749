"""The sums of traces per class, for many labellings at once, streamed over traces of any size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel
from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers
from study.traces.source import TraceGroup

Matrix = NDArray[np.floating]

_SAMPLES_PER_PASS = 4096
_SAMPLES_IN_CACHE = 256
_VALUES_PER_STEP = 1 << 20
_RANGE_PARTS = 20
_RANGE_ROWS = 100
_FEWEST_CLIPPED = 5
_DRIFT_ROWS = 16
"""A level that holds for about this many rows is drift. Taking it out adds 3% of noise."""


class ClassSums(NamedTuple):
    """Of some samples, around their medians."""

    samples: slice
    counts: NDArray[np.int64]
    """Shaped (labellings, classes)."""
    sums: Matrix
    """Shaped (labellings, classes, samples)."""
    squares: Matrix
    """Over all traces, shaped (samples,)."""


def class_sums(
    group: TraceGroup,
    labellings: Sequence[Bytes],
    on_progress: Callable[[float], None] = lambda _: None,
    units: Numbers | None = None,
) -> Iterator[ClassSums]:
    """Each labelling gives every trace a class. `on_progress` gets the share that is done.

    Outliers are clipped first. With `units`, the traces that share a number are averaged and count
    as one, and slow drift is taken out of these means.
    """
    classes = np.stack(labellings)
    if units is not None:
        _, first, sizes = np.unique(units, return_index=True, return_counts=True)
        group, classes = group.taken(np.argsort(units, kind="stable")), classes[:, first]
    classes, most = np.ascontiguousarray(classes), int(classes.max())
    counts = np.stack([np.bincount(own, minlength=most + 1) for own in classes])
    for left in range(0, group.samples, _SAMPLES_PER_PASS):
        samples = slice(left, min(left + _SAMPLES_PER_PASS, group.samples))
        parts = clipped(group, samples)
        if units is not None:
            parts = _without_drift(_averaged(parts, sizes))
        sums = np.zeros((*counts.shape, samples.stop - left), np.float32)
        squares, done = np.zeros(sums.shape[2]), 0
        for part in parts:
            _add_rows(sums, squares, np.ascontiguousarray(part, np.float32), classes, done)
            done += len(part)
        yield ClassSums(samples, counts, sums, squares)
        on_progress(samples.stop / group.samples)


@kernel
def _add_rows(sums: Matrix, squares: Matrix, rows: Matrix, classes: Bytes, first: int) -> None:
    """A few samples and one labelling at a time, so that its sums stay in the cache."""
    for left in range(0, rows.shape[1], _SAMPLES_IN_CACHE):
        right = left + _SAMPLES_IN_CACHE
        for labelling in range(len(classes)):
            for row in range(len(rows)):
                total = sums[labelling, classes[labelling, first + row], left:right]
                values = rows[row, left:right]
                for sample in range(len(values)):
                    total[sample] += values[sample]
    for row in range(len(rows)):
        for sample in range(rows.shape[1]):
            squares[sample] += np.float64(rows[row, sample]) ** 2


def clipped(group: TraceGroup, samples: slice) -> Iterator[Matrix]:
    """The samples around their median, with their outer 1% clipped each way, and a range of 1.

    Unclipped, one spike in a rare class would pass the test as leakage.
    """
    # From all over the acquisition: the level may drift.
    edges = np.linspace(0, group.count, _RANGE_PARTS + 1).astype(int).tolist()
    spans = [(start, stop) for start, stop in pairwise(edges) if start < stop]
    parts = [group.part(start, min(stop, start + _RANGE_ROWS)) for start, stop in spans]
    some = np.concatenate([block for part in parts for block in part.blocks(samples)])
    tail = min(max(0.01, _FEWEST_CLIPPED / len(some)), 0.25)
    places = np.round(np.array([tail, 0.5, 1 - tail]) * (len(some) - 1)).astype(int)
    exact = np.result_type(some.dtype, np.float32)
    low, middle, high = np.sort(np.ascontiguousarray(some.T, exact))[:, places].T.copy()
    # In units of the range, so that neither tiny nor huge values leave float32.
    scale = 1 / np.where(high > low, high - low, 1)
    step = max(_VALUES_PER_STEP // len(middle), 1)
    for block in group.blocks(samples):
        for part in np.array_split(block, -(-len(block) // step)):
            values = np.maximum(part, low)
            yield np.multiply(np.minimum(values, high, out=values) - middle, scale, out=values)


def _averaged(parts: Iterable[Matrix], sizes: NDArray[np.int64]) -> Iterator[Matrix]:
    """The means of consecutive runs of rows, which have these sizes."""
    ends, position, done = np.cumsum(sizes), 0, 0
    carried: Matrix | float = 0.0
    for part in parts:
        totals = carried + part.cumsum(axis=0, dtype=np.float64)
        whole = int(np.searchsorted(ends, position + len(part), side="right"))
        at_ends = totals[ends[done:whole] - position - 1]
        carried = totals[-1] - (at_ends[-1] if whole > done else 0)
        if whole > done:
            yield np.diff(at_ends, axis=0, prepend=0) / sizes[done:whole, None]
        position, done = position + len(part), whole


def _without_drift(parts: Iterable[Matrix]) -> Iterator[Matrix]:
    """Each row less an exponential moving average of the rows before it."""
    from scipy.signal import lfilter  # half a second to import, and seldom needed

    state = None
    for part in parts:
        state = -part[:1] if state is None else state
        steady, state = lfilter([1, -1], [1, 1 / _DRIFT_ROWS - 1], part, axis=0, zi=state)
        yield steady
