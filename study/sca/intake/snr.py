"""Signal-to-noise ratios under models of the leakage, from the sums per class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from study.sca.aes import Bytes
from study.sca.intake.class_sums import Matrix, class_sums
from study.sca.intake.inputs import Numbers
from study.traces.source import TraceGroup

_FEWEST_PER_LEVEL = 2.5
_FEWEST_TRACES = 12
_FEWEST_TO_SPARE_BITS = 56
_ECHO_LENIENCY = 10
"""The test for an echo is only put to the few samples that are significant."""


@dataclass(frozen=True)
class Snr:
    """The signal-to-noise ratio (SNR) of one model, per sample.

    It is the variance that the model explains over that which it leaves. For N traces and a model
    with C levels, let B and W be those two sums of squares, and F their F-ratio:

        noise = W / (N − C)
        SNR = (B − (C − 1) × noise) / (N × noise) = (F − 1)(C − 1) / N

    What noise alone adds to B is subtracted, so 256 classes compare fairly with a straight line,
    and a sample without leakage averages about 0.
    """

    values: NDArray[np.float32]
    """Shaped (samples,)."""
    traces: int
    levels: int
    """The model's free values, its constant included: one per class, or 2 for a straight line."""

    def threshold(self, chance: float) -> float:
        """The SNR that a sample without leakage exceeds with this chance, by an F-test.

        It is (F − 1)(C − 1) / N at the critical F for C − 1 and N − C degrees of freedom.

        >>> round(Snr(np.zeros(1), traces=1000, levels=9).threshold(0.01), 3)
        0.012
        """
        # With hardly two traces per class, equal quantised values pass for perfect leakage.
        if self.levels < 2 or self.traces < max(_FEWEST_PER_LEVEL * self.levels, _FEWEST_TRACES):
            return np.inf
        ratio = _critical_ratio(chance, self.levels - 1, self.traces - self.levels)
        return (ratio - 1) * (self.levels - 1) / self.traces


class Model(NamedTuple):
    """How the mean of a sample may depend on the class."""

    terms: Matrix | None = None
    """It is linear in these, shaped (classes, terms). None gives each class a mean of its own."""
    beside: Matrix | None = None
    """Terms that are known to explain some of the classes' means too, such as the text's bits."""


def signal_to_noise(
    group: TraceGroup, labellings: Sequence[Bytes], units: Numbers | None = None
) -> list[Snr]:
    """An `Snr` per labelling, with a free mean for each class."""
    models = [[Model()]] * len(labellings)
    return [snr for (snr,) in modelled_ratios(group, labellings, models, 0.0, units=units)]


def modelled_ratios(
    group: TraceGroup,
    labellings: Sequence[Bytes],
    models: Sequence[Sequence[Model]],
    chance: float,
    on_progress: Callable[[float], None] = lambda _: None,
    units: Numbers | None = None,
) -> list[list[Snr]]:
    """An `Snr` for each labelling's `models`, from one pass of `class_sums`.

    A sample that is significant at this `chance`, but only as an echo (`_is_echo`), gets 0.
    """
    ratios: list[list[Snr]] = []
    bases: list[list[Matrix | None]] = []
    for samples, all_counts, all_sums, squares in class_sums(group, labellings, on_progress, units):
        for index, (counts, sums) in enumerate(zip(all_counts, all_sums, strict=True)):
            seen, traces = np.flatnonzero(counts), int(counts.sum())
            roots = np.sqrt(counts[seen], dtype=np.float32)[:, None]
            if not samples.start:
                own = (each.terms for each in models[index])
                bases.append([None if t is None else basis_of(roots, t[seen]) for t in own])
                levels = (len(seen) if each is None else each.shape[1] + 1 for each in bases[index])
                ratios.append([Snr(np.zeros(group.samples, "f4"), traces, n) for n in levels])
            mean = sums.sum(axis=0) / np.float32(traces)
            # Each class's mean less the overall one, scaled so that its noise is one trace's.
            means = sums[seen] / roots - roots * mean
            total = squares - traces * mean.astype(np.float64) ** 2
            for model, basis, snr in zip(models[index], bases[index], ratios[index], strict=True):
                explained = _squared(means if basis is None else basis.T @ means)
                noise = np.maximum(total - explained, 1e-6 * total) / max(traces - snr.levels, 1)
                signal, values = (
                    (explained - (snr.levels - 1) * noise) / traces,
                    snr.values[samples],
                )
                np.divide(signal, noise, out=values, where=total > 0, casting="unsafe")
                if model.terms is None:
                    continue
                if len(peaks := np.flatnonzero(values > snr.threshold(chance))):
                    values[peaks[_is_echo(means[:, peaks], roots, seen, model, chance)]] = 0
    return ratios


def _is_echo(
    means: Matrix, roots: Matrix, seen: NDArray[np.int64], model: Model, chance: float
) -> NDArray[np.bool_]:
    """Per sample, whether the model does no better on the class means than any would by chance.

    If something else of a byte leaks, such as its text, every model explains a little of that, and
    enough traces make it significant. So the F-test is repeated with each class as one observation,
    after taking out what `beside` explains.
    """
    assert model.terms is not None
    spared = model.beside is not None and len(seen) >= _FEWEST_TO_SPARE_BITS
    known = model.beside[seen] if model.beside is not None and spared else np.zeros((len(seen), 0))
    without, basis = basis_of(roots, known), basis_of(roots, np.hstack([known, model.terms[seen]]))
    own, spare = basis.shape[1] - without.shape[1], len(seen) - 1 - basis.shape[1]
    if min(own, spare) < 1:
        return np.full(means.shape[1], own < 1)
    fitted = basis.T @ means
    gain, left = _squared(fitted) - _squared(without.T @ means), _squared(means - basis @ fitted)
    critical = _critical_ratio(_ECHO_LENIENCY * chance, own, spare)
    return np.asarray(gain / own <= critical * left / spare)


def basis_of(roots: Matrix, terms: Matrix) -> Matrix:
    """Orthonormal columns that span the terms less their means, with a class weighing its size."""
    weighted = roots * (terms - np.average(terms, axis=0, weights=roots[:, 0] ** 2.0))
    sizes, axes = np.linalg.eigh(weighted.T @ weighted)
    varies = sizes > 1e-6 * sizes.max(initial=1.0)
    return np.asarray(weighted @ axes[:, varies] / np.sqrt(sizes[varies]), np.float32)


def _squared(columns: Matrix) -> Matrix:
    return np.asarray(np.einsum("ij,ij->j", columns, columns), np.float64)


@cache
def _critical_ratio(chance: float, between: int, within: int) -> float:
    """The F-ratio that noise exceeds with this chance, for these degrees of freedom."""
    share = float(betaincinv(within / 2, between / 2, min(chance, 1.0)))
    return within * (1 - share) / (between * share) if share else np.inf
