"""Picks, of all pairs of samples, those whose product follows some labels best."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.sca.intake.class_sums import Matrix, clipped
from study.sca.intake.repeats import Labelling
from study.sca.intake.snr import basis_of
from study.traces.source import TraceGroup

_LEVELS = 120
_SPREAD_ROWS = 8192
_MANY_TRACES = 50_000
_TILES = 128, 256
"""Samples per side, so that 256 classes' products stay in the cache; and with `_MANY_TRACES`."""


class Pair(NamedTuple):
    score: float
    """χ²: about 1 per term of the model without leakage."""
    first: int
    second: int
    """The same as `first` for the square of one sample."""


class PairScreen:
    """Holds the traces clipped, centred and as a byte per sample.

    With G the sum of x xᵀ over the traces of a class, Σ h G over the classes tests all pairs
    against any function h of the class. So one pass serves all models of a labelling, and it
    costs traces × samples² / 2 products.
    """

    def __init__(self, group: TraceGroup) -> None:
        self._values, done = np.empty((group.count, group.samples), np.int8), 0
        for part in clipped(group, slice(0, group.samples)):
            self._values[done : done + len(part)] = np.rint(part * _LEVELS)
            done += len(part)
        means = self._values.mean(axis=0)
        self._values -= np.rint(means).astype(np.int8)
        self._means = (means - np.rint(means)).astype(np.float32)
        """What is left of them. The screen ignores it."""
        some = self._values[:: -(-group.count // _SPREAD_ROWS)] - self._means
        squares = np.square(some)
        variances = squares.T @ squares / len(some) - np.square(some.T @ some / len(some))
        self._precisions = 1 / np.maximum(variances, 1, dtype=np.float32)

    def products(self, pairs: list[Pair]) -> NDArray[np.float32]:
        """Shaped (traces, pairs)."""
        samples = [(pair.first, pair.second) for pair in pairs]
        return np.asarray((self._values[:, samples] - self._means[None, samples]).prod(axis=2))

    def best_pairs(self, labelling: Labelling) -> list[list[Pair]]:
        """For each of its models, the best pair of each tile, the best of all first."""
        counts = np.bincount(labelling.labels)
        seen = np.flatnonzero(counts)
        roots = np.sqrt(counts[seen], dtype=np.float32)[:, None]
        terms = (model.terms[seen] for model in labelling.models if model.terms is not None)
        bases = [basis_of(roots, each) / roots for each in terms]
        ends = np.cumsum([0, *(each.shape[1] for each in bases)])
        weights = np.ascontiguousarray(np.hstack(bases).T)
        found: list[list[Pair]] = [[] for _ in bases]
        for left, right, sums in self._class_products(labelling.labels, counts[seen]):
            squares = np.square(weights @ sums)
            precisions = self._precisions[left, right]
            for own, (start, stop) in zip(found, pairwise(ends), strict=True):
                scores = squares[start:stop].sum(axis=0).reshape(precisions.shape) * precisions
                row, column = divmod(int(scores.argmax()), scores.shape[1])
                places = sorted([left.start + row, right.start + column])
                own.append(Pair(float(scores[row, column]), *places))
        return [sorted(own, reverse=True) for own in found]

    def _class_products(
        self, labels: NDArray[np.uint8], counts: NDArray[np.int64]
    ) -> Iterator[tuple[slice, slice, Matrix]]:
        """Each tile on or above the diagonal, with its G per class, shaped (classes, pairs)."""
        order, samples = np.argsort(labels, kind="stable"), len(self._means)
        classes = [slice(*each) for each in pairwise(np.cumsum([0, *counts]).tolist())]
        count = -(-samples // _TILES[len(labels) >= _MANY_TRACES])
        tiles = [slice(*each) for each in pairwise(np.arange(count + 1) * samples // count)]
        ordered = [self._values[order, tile] for tile in tiles]
        widest = max(each.shape[1] for each in ordered)
        floats = np.empty((2, len(labels) * widest), np.float32)
        results = np.empty(len(classes) * widest**2, np.float32)

        def as_floats(place: int, side: int) -> Matrix:
            target = floats[side, : ordered[place].size].reshape(ordered[place].shape)
            np.copyto(target, ordered[place])
            return target

        for place, left in enumerate(tiles):
            first = as_floats(place, 0)
            for other, right in enumerate(tiles[place:], place):
                second = as_floats(other, 1)
                shape = len(classes), first.shape[1], second.shape[1]
                sums = results[: np.prod(shape)].reshape(shape)
                for total, rows in zip(sums, classes, strict=True):
                    np.dot(first[rows].T, second[rows], out=total)
                yield left, right, sums.reshape(len(classes), -1)
