"""Noise of a few fixed shapes and random size, which drowns every single sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.traces.preprocessing.alignment import LONGEST_REFERENCE
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.packing import packed, rounded, unpacked
from study.traces.preprocessing.step import Rows, TraceChange

_FEWEST_SAMPLES = 32
_FEWEST_TRACES = 30
_MOST_SHAPES = 3
_LOUDER = 5
"""The variance with the shapes over that without them."""
_BETTER = 2
"""The same, for what the other steps leave. Hum, level and small jitter are a few shapes too."""
_LEAST_EXTENT = 0.1
"""The share of the samples that a shape must cover. A narrower one drowns little, and may leak."""


@dataclass(frozen=True)
class CommonMode(TraceChange):
    """Scales each shape's part of a trace down to the other noise.

    It is not removed, so this can be undone, and a leak of that shape is still there.
    """

    name = "common_mode"
    shapes: list[list[str]]
    """Each packed, with what that rounded off, since a shape may be 1,000 times the rest."""
    kept: list[float]
    means: list[float]
    """Per shape, the factor for its part, and the size of that in the mean trace."""

    @cached_property
    def _shapes(self) -> Rows:
        return np.array([sum(map(unpacked, parts)) for parts in self.shapes], np.float64)

    def changed(self, traces: Rows) -> Rows:
        sizes = traces @ self._shapes.T - self.means
        return np.asarray(traces - sizes * (1 - np.array(self.kept)) @ self._shapes)

    def describe(self) -> str:
        return "with common-mode noise damped"


def common_mode(traces: Rows, rivals: Iterable[Rows]) -> Proposal | None:
    """The step, if it leaves far less noise than there is in `traces`, and in each of `rivals`."""
    count, samples = traces.shape
    if count < _FEWEST_TRACES or not _FEWEST_SAMPLES <= samples <= LONGEST_REFERENCE:
        return None
    mean = traces.mean(axis=0, dtype=np.float64)
    noise = traces - mean
    shapes, variances = _main_shapes(noise)
    total = noise.var(axis=0).sum()
    is_wide = 1 / (shapes**4).sum(axis=1) > _LEAST_EXTENT * samples
    is_common = np.array([_is_spread(noise @ each) for each in shapes])
    is_loud = is_wide & is_common & (variances > (total - variances.sum()) / 2)
    shapes, variances = shapes[is_loud], variances[is_loud]
    rest = total - variances.sum()
    if not 0 < _LOUDER * rest < total:
        return None
    if any(each.var(axis=0, dtype=np.float64).sum() < _BETTER * rest for each in rivals):
        return None
    step = CommonMode(
        [[packed(each), packed(each - unpacked(packed(each)))] for each in shapes],
        list(map(rounded, np.sqrt(rest / samples / variances))),
        list(map(rounded, shapes @ mean)),
    )
    return Proposal(step, Evidence.CLEAR)


def _is_spread(sizes: Rows) -> bool:
    """A few odd traces have a shape too, as do two trigger positions, but in clumps of sizes."""
    gaps = np.diff(np.percentile(sizes, [10, 30, 50, 70, 90]))
    return bool(gaps.min() > sizes.std() / 8)


def _main_shapes(noise: Rows) -> tuple[Rows, Rows]:
    """The first principal components and their variances, by subspace iteration."""
    basis = np.random.default_rng(0).normal(size=(noise.shape[1], _MOST_SHAPES))
    for _ in range(3):
        basis = np.linalg.qr(noise.T @ (noise @ basis))[0]
    _, sizes, turn = np.linalg.svd(noise @ basis, full_matrices=False)
    return turn @ basis.T, sizes**2 / len(noise)
