"""Signal-to-noise ratios of many labellings at once, streamed over traces of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from study.sca.aes import Bytes
from study.traces.source import TraceGroup

_SAMPLES_PER_PASS = 4096
_VALUES_PER_STEP = 1 << 22
_RANGE_PARTS = 20
_RANGE_ROWS = 100
_FEWEST_CLIPPED = 5
_FEWEST_PER_CLASS = 2.5


@dataclass(frozen=True)
class Snr:
    """Of one labelling: the variance between its classes over that within them, per sample.

    What noise alone would contribute is subtracted, so 256 classes compare fairly with 9.
    """

    values: NDArray[np.float32]
    traces: int
    classes: int

    def threshold(self, chance: float) -> float:
        """The value that a sample without leakage exceeds with this chance, by an F-test."""
        # With hardly two traces per class, equal quantised values pass for perfect leakage.
        if self.classes < 2 or self.traces < _FEWEST_PER_CLASS * self.classes:
            return np.inf
        ratio = stats.f.isf(chance, self.classes - 1, self.traces - self.classes)
        return float((ratio - 1) * (self.classes - 1) / self.traces)


def signal_to_noise(
    group: TraceGroup,
    labellings: Sequence[Bytes],
    on_progress: Callable[[float], None] = lambda _: None,
) -> list[Snr]:
    """Each labelling has a class per trace. `on_progress` gets the share that is done."""
    counts = [np.bincount(labels) for labels in labellings]
    starts = np.cumsum([0, *map(len, counts)])
    classes = np.stack(labellings, axis=1)
    values = np.zeros((len(labellings), group.samples), np.float32)
    for left in range(0, group.samples, _SAMPLES_PER_PASS):
        samples = slice(left, min(left + _SAMPLES_PER_PASS, group.samples))
        sums, squares = _class_sums(group, samples, classes, starts)
        for index, count in enumerate(counts):
            own = sums[starts[index] : starts[index + 1]][count > 0]
            total = squares - own.sum(axis=0) ** 2 / group.count
            within = squares - (own**2 / count[count > 0, None]).sum(axis=0)
            noise = np.maximum(within, 1e-9 * total) / max(group.count - len(own), 1)
            signal = (total - within - (len(own) - 1) * noise) / group.count
            np.divide(signal, noise, out=values[index, samples], where=total > 0, casting="unsafe")
        on_progress(samples.stop / group.samples)
    return [
        Snr(row, group.count, int((count > 0).sum()))
        for row, count in zip(values, counts, strict=True)
    ]


def _class_sums(
    group: TraceGroup, samples: slice, classes: Bytes, starts: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Sums per class, and the sum of squares, of samples with their outer 1% clipped each way.

    Unclipped, one spike in a rare class would pass the test as leakage.
    """
    # From all over the acquisition: the level may drift.
    edges = np.linspace(0, group.count, _RANGE_PARTS + 1).astype(int).tolist()
    parts = [
        group.part(start, min(stop, start + _RANGE_ROWS))
        for start, stop in pairwise(edges)
        if start < stop
    ]
    some = np.concatenate([block for part in parts for block in part.blocks(samples)])
    tail = min(max(0.01, _FEWEST_CLIPPED / len(some)), 0.25)
    low, middle, high = np.quantile(
        some.astype(np.float64), [tail, 0.5, 1 - tail], axis=0, method="nearest"
    )
    sums, squares = np.zeros((starts[-1], len(middle))), np.zeros(len(middle))
    position, step = 0, max(_VALUES_PER_STEP // len(middle), 1)
    for block in group.blocks(samples):
        for part in np.array_split(block, -(-len(block) // step)):
            centred = part.clip(low, high) - middle
            places = classes[position : position + len(part)] + starts[:-1]
            pointers = np.arange(len(part) + 1) * places.shape[1]
            members = sparse.csc_array(
                (np.ones(places.size), places.ravel(), pointers), shape=(starts[-1], len(part))
            )
            sums += members @ centred
            squares += np.einsum("ij,ij->j", centred, centred)
            position += len(part)
    return sums, squares
