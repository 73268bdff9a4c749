"""Signal-to-noise ratios of many labellings at once, streamed over traces of any size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers
from study.traces.source import TraceGroup

Matrix = NDArray[np.float64]

_SAMPLES_PER_PASS = 4096
_VALUES_PER_STEP = 1 << 22
_RANGE_PARTS = 20
_RANGE_ROWS = 100
_FEWEST_CLIPPED = 5
_FEWEST_PER_CLASS = 2.5
_DRIFT_ROWS = 16
"""A level that holds for about this many rows is drift. Taking it out adds 3% of noise."""


@dataclass(frozen=True)
class Snr:
    """The signal-to-noise ratio (SNR) of one labelling, per sample.

    It is the variance between the classes over that within them. For N traces in C classes, let B
    and W be the sums of squares between and within the classes, and F their F-ratio:

        noise = W / (N − C)
        SNR = (B − (C − 1) × noise) / (N × noise) = (F − 1)(C − 1) / N

    What noise alone adds to B is subtracted, so 256 classes compare fairly with 9, and a sample
    without leakage averages about 0.
    """

    values: NDArray[np.float32]
    """Shaped (samples,)."""
    traces: int
    classes: int
    class_size: float
    """The size of a typical trace's class: Σ size² / N."""

    def threshold(self, chance: float) -> float:
        """The SNR that a sample without leakage exceeds with this chance, by a one-way F-test.

        It is (F − 1)(C − 1) / N at the critical F for C − 1 and N − C degrees of freedom.

        >>> round(Snr(np.zeros(1), traces=1000, classes=9, class_size=200).threshold(0.01), 3)
        0.012
        """
        # With hardly two traces per class, equal quantised values pass for perfect leakage.
        if self.classes < 2 or self.traces < _FEWEST_PER_CLASS * self.classes:
            return np.inf
        ratio = stats.f.isf(chance, self.classes - 1, self.traces - self.classes)
        return float((ratio - 1) * (self.classes - 1) / self.traces)


def signal_to_noise(
    group: TraceGroup,
    labellings: Sequence[Bytes],
    on_progress: Callable[[float], None] = lambda _: None,
    units: Numbers | None = None,
) -> list[Snr]:
    """An `Snr` per labelling, each a class per trace. `on_progress` gets the share that is done.

    Outliers are clipped first. With `units`, the traces that share a number are averaged and count
    as one, and slow drift is taken out of these means.
    """
    classes = np.stack(labellings, axis=1)
    if units is not None:
        _, first, sizes = np.unique(units, return_index=True, return_counts=True)
        group, classes = group.taken(np.argsort(units, kind="stable")), classes[first]
    counts, traces = [np.bincount(labels) for labels in classes.T], len(classes)
    starts = np.cumsum([0, *map(len, counts)])
    values = np.zeros((len(labellings), group.samples), np.float32)
    for left in range(0, group.samples, _SAMPLES_PER_PASS):
        samples = slice(left, min(left + _SAMPLES_PER_PASS, group.samples))
        parts = _clipped(group, samples)
        if units is not None:
            parts = _without_drift(_averaged(parts, sizes))
        sums, squares = _class_sums(parts, classes, starts)
        for index, count in enumerate(counts):
            own = sums[starts[index] : starts[index + 1]][count > 0]
            total = squares - own.sum(axis=0) ** 2 / traces
            within = squares - (own**2 / count[count > 0, None]).sum(axis=0)
            noise = np.maximum(within, 1e-9 * total) / max(traces - len(own), 1)
            signal = (total - within - (len(own) - 1) * noise) / traces
            np.divide(signal, noise, out=values[index, samples], where=total > 0, casting="unsafe")
        on_progress(samples.stop / group.samples)
    return [
        Snr(row, traces, int((count > 0).sum()), float(count @ count / traces))
        for row, count in zip(values, counts, strict=True)
    ]


def _clipped(group: TraceGroup, samples: slice) -> Iterator[Matrix]:
    """The samples around their median, with their outer 1% clipped each way.

    Unclipped, one spike in a rare class would pass the test as leakage.
    """
    # From all over the acquisition: the level may drift.
    edges = np.linspace(0, group.count, _RANGE_PARTS + 1).astype(int).tolist()
    spans = [(start, stop) for start, stop in pairwise(edges) if start < stop]
    parts = [group.part(start, min(stop, start + _RANGE_ROWS)) for start, stop in spans]
    some = np.concatenate([block for part in parts for block in part.blocks(samples)])
    tail = min(max(0.01, _FEWEST_CLIPPED / len(some)), 0.25)
    levels = [tail, 0.5, 1 - tail]
    low, middle, high = np.quantile(some.astype(np.float64), levels, axis=0, method="nearest")
    step = max(_VALUES_PER_STEP // len(middle), 1)
    for block in group.blocks(samples):
        for part in np.array_split(block, -(-len(block) // step)):
            yield part.clip(low, high) - middle


def _averaged(parts: Iterable[Matrix], sizes: NDArray[np.int64]) -> Iterator[Matrix]:
    """The means of consecutive runs of rows, which have these sizes."""
    ends, position, done = np.cumsum(sizes), 0, 0
    carried: Matrix | float = 0.0
    for part in parts:
        totals = carried + part.cumsum(axis=0)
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


def _class_sums(
    parts: Iterable[Matrix], classes: Bytes, starts: NDArray[np.int64]
) -> tuple[Matrix, Matrix]:
    """The sums per class, shaped (all classes, samples), and the sum of squares per sample.

    `classes` is shaped (traces, labellings). The classes of labelling j begin at row `starts[j]`.
    """
    sums: Any = 0
    squares: Any = 0
    position = 0
    for part in parts:
        places = classes[position : position + len(part)] + starts[:-1]
        pointers = np.arange(len(part) + 1) * places.shape[1]
        entries = np.ones(places.size), places.ravel(), pointers
        members = sparse.csc_array(entries, shape=(starts[-1], len(part)))
        sums += members @ part
        squares += np.einsum("ij,ij->j", part, part)
        position += len(part)
    return sums, squares
