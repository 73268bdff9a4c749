"""Picks, of all pairs of samples, those whose product follows some labels best."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from study.sca.intake.class_sums import Matrix, clipped
from study.sca.intake.repeats import Labelling
from study.sca.intake.snr import basis_of
from study.traces.source import TraceGroup

_LEVELS = 120
_SPREAD_ROWS = 8192
_ROWS_IN_CACHE = 512
_MOST_THREADS = 8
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

    def best_pairs(self, labelling: Labelling, pool: Executor) -> list[list[Pair]]:
        """For each of its models, the best pair of each tile, the best of all first."""
        counts = np.bincount(labelling.labels)
        seen = np.flatnonzero(counts)
        roots = np.sqrt(counts[seen], dtype=np.float32)[:, None]
        terms = (model.terms[seen] for model in labelling.models if model.terms is not None)
        bases = [basis_of(roots, each) / roots for each in terms]
        ends = np.cumsum([0, *(each.shape[1] for each in bases)])
        weights = np.ascontiguousarray(np.hstack(bases).T)
        order, tiles = np.argsort(labelling.labels, kind="stable"), self._tiles
        ordered = list(pool.map(lambda tile: self._values[order, tile], tiles))

        def best_in(places: tuple[int, int]) -> Iterator[Pair]:
            left, right = (tiles[each] for each in places)
            sums = _class_products(ordered[places[0]], ordered[places[1]], counts[seen])
            squares, precisions = np.square(weights @ sums), self._precisions[left, right]
            for start, stop in pairwise(ends):
                scores = squares[start:stop].sum(axis=0).reshape(precisions.shape) * precisions
                row, column = divmod(int(scores.argmax()), scores.shape[1])
                samples = sorted([left.start + row, right.start + column])
                yield Pair(float(scores[row, column]), *samples)

        above_diagonal = combinations_with_replacement(range(len(tiles)), 2)
        found = pool.map(lambda places: list(best_in(places)), above_diagonal)
        return [sorted(own, reverse=True) for own in zip(*found, strict=True)]

    @property
    def _tiles(self) -> list[slice]:
        traces, samples = self._values.shape
        count = -(-samples // _TILES[traces >= _MANY_TRACES])
        return [
            slice(*each) for each in pairwise((np.arange(count + 1) * samples // count).tolist())
        ]


@contextmanager
def core_pool() -> Iterator[Executor]:
    """BLAS's own threads gain little on small products, and stall when the cores are busy."""
    blas = ThreadpoolController().select(user_api="blas")
    threads = min(max((each["num_threads"] for each in blas.info()), default=1), _MOST_THREADS)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield pool


def _class_products(
    left: NDArray[np.int8], right: NDArray[np.int8], counts: NDArray[np.int64]
) -> Matrix:
    """G for rows that are sorted by class, shaped (classes, pairs)."""
    sums = np.empty((len(counts), left.shape[1], right.shape[1]), np.float32)
    edges, converted = [0, *counts.cumsum().tolist()], range(0)
    for total, (start, stop) in zip(sums, pairwise(edges), strict=True):
        if stop > converted.stop:
            converted = range(start, max(stop, start + _ROWS_IN_CACHE))
            first, second = (a[start : converted.stop].astype(np.float32) for a in (left, right))
        rows = slice(start - converted.start, stop - converted.start)
        np.dot(first[rows].T, second[rows], out=total)
    return sums.reshape(len(counts), -1)
