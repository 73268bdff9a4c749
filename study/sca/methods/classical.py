"""The attacks that need no neural network. To add one, write its class and list it in `CLASSICAL`.

Every study then runs it at every size, with its controls, and weighs it in the verdict. If its
scores are linear in the samples, subclass `LinearMethod`, and give it a `name` and a `fit`.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from study.records.rows import Result
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.methods.method import Method
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.information import LogProbs, perceived_information
from study.sca.networks.blueprints import LINEAR, Blueprint
from study.sca.networks.cost import classical_cost
from study.training.examples import Examples, Indices
from study.training.host import Host

Matrix = NDArray[np.float64]
LinearFit = tuple[NDArray[np.int64], Matrix, Matrix]
"""`points`, `weight` and `bias`, shaped (points,), (classes, points) and (classes,).

`weight @ trace[points] + bias` is each class's log-likelihood, up to a term that all share.
"""

_POINT_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_SHRINKAGES = (0.0, 0.01, 0.3)
"""Added to the noise's variances. An oversampled trace has directions with nothing but rounding."""
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 10_000
_RIDGE = 1e-6
"""Keeps the covariance invertible where samples are constant, repeated or free of noise."""
_BATCH_VALUES = 1 << 21


@dataclass(frozen=True)
class ProfilingTraces:
    """The labelled traces that a `ClassicalMethod` is fitted to.

    They need not fit in memory as floats: read them with `batches`, or take their statistics per
    class with `ClassMoments.of(traces)`. `dataclasses.replace(traces, rows=...)` gives a part.
    """

    examples: Examples
    """All profiling traces, each sample clipped and standardised."""
    samples: int
    classes: int
    rows: Indices
    """Those of `examples` to use. Traces that repeat an input lie side by side."""
    siblings: NDArray[np.uint8] | None = None
    masks: NDArray[np.uint8] | None = None
    """Both are for all of `examples`: see `Dataset`."""

    def split(self) -> tuple["ProfilingTraces", "ProfilingTraces"]:
        """Those to fit, and the last fifth (at most 10,000), on which to choose among fits."""
        held_out = min(max(round(len(self.rows) * _HELD_OUT_SHARE), 2), _MOST_HELD_OUT)
        first, last = np.split(self.rows, [len(self.rows) - held_out])
        return replace(self, rows=first), replace(self, rows=last)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One pass over `rows`: float32 traces shaped (batch, samples), and their labels."""
        return self.examples.batches(self.rows, max(_BATCH_VALUES // self.samples, 2))

    def loaded(self) -> tuple[Tensor, Tensor]:
        """All `batches` at once, for traces that are short."""
        inputs, labels = (torch.cat(each) for each in zip(*self.batches(), strict=True))
        return inputs, labels


@dataclass(frozen=True)
class ClassMoments:
    """The means of every sample, per class and overall, and its overall variance."""

    counts: Matrix
    """Traces per class, shaped (classes,)."""
    means: Matrix
    """Each class's mean less `centre`, shaped (classes, samples). An unseen class has zeros."""
    centre: Matrix
    """The mean of all traces, shaped (samples,)."""
    variance: Matrix
    """Over all traces, shaped (samples,)."""
    terms: int | None = None
    """How many terms the means are linear in. None if each class has its own."""

    @classmethod
    def of(cls, traces: ProfilingTraces) -> "ClassMoments":
        counts = np.zeros(traces.classes)
        sums = torch.zeros(traces.classes, traces.samples, dtype=torch.float64)
        squares = torch.zeros(traces.samples, dtype=torch.float64)
        for inputs, labels in traces.batches():
            counts += np.bincount(labels.numpy(), minlength=traces.classes)
            sums += torch.zeros(sums.shape).index_add_(0, labels, inputs)
            squares += inputs.square().sum(dim=0)
        centre = sums.numpy().sum(axis=0) / counts.sum()
        means = (sums.numpy() - counts[:, None] * centre) / np.maximum(counts, 1)[:, None]
        return cls(counts, means, centre, squares.numpy() / counts.sum() - centre**2)

    def linear_in(self, terms: Matrix) -> "ClassMoments":
        """With the means fitted to `terms`, shaped (classes, terms), by least squares."""
        centred = terms - self.counts @ terms / self.counts.sum()
        weighted = centred.T * self.counts
        slopes = np.linalg.pinv(weighted @ centred) @ weighted @ self.means
        return replace(self, means=centred @ slopes, terms=terms.shape[1])

    @property
    def leakiest(self) -> NDArray[np.int64]:
        """The samples' positions, the one that leaks most first.

        Each sample takes the better of two tests, since among many classes a linear leak stands out
        only in the second. With N traces in C classes:

            any difference of means:  χ² = Σ counts × means² / variance,  with f = C − 1 or `terms`
            a line in `modelled_leakage`:  χ² = N × correlation²,  with f = 1

        The two are compared as z = √(2χ²) − √(2f), where f is the degrees of freedom.
        """
        total, freedom = self.counts.sum(), self.terms or max((self.counts > 0).sum() - 1, 1)
        explained = self.counts @ self.means**2 / np.maximum(self.variance, _RIDGE)
        # Two chi-squared statistics, each turned into a z-score.
        by_class = np.sqrt(2 * explained) - np.sqrt(2 * freedom)
        correlations = self.correlations(modelled_leakage(len(self.counts)))
        by_line = np.sqrt(2 * total) * abs(correlations) - np.sqrt(2)
        return np.argsort(-np.maximum(by_class, by_line), kind="stable")

    def correlations(self, values: Matrix) -> Matrix:
        """Pearson's correlation of each sample with a value per class: (classes,) to (samples,)."""
        shares = self.counts / self.counts.sum()
        centred = values - shares @ values
        spread = np.sqrt(np.maximum((shares @ centred**2) * self.variance, _RIDGE))
        return np.asarray((shares * centred) @ self.means / spread)


def modelled_leakage(classes: int) -> Matrix:
    """What a device is taken to leak of each label: a byte's Hamming weight, or the label."""
    labels = np.arange(classes)
    return (np.bitwise_count(labels) if classes == 256 else labels).astype(np.float64)


class FittedModel(NamedTuple):
    network: nn.Module
    """From scaled traces to logits."""
    blueprint: Blueprint
    parameters: int
    points: int
    """How many samples it reads."""


class ClassicalMethod(Method):
    """A model that is fitted on the CPU, and has no hyperparameters to draw."""

    is_for_cpu = True

    @abstractmethod
    def model(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """Its logits are the log-likelihoods plus `log_prior`."""

    def cost(self, samples: int, classes: int, size: int) -> float:
        return classical_cost(samples, size)

    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        evaluator = Evaluator(data, size, host.device, self.batch_size(data.samples))
        rows = np.arange(size)
        if data.profiling_inputs is not None:
            # So that the last traces, on which a template is chosen, have inputs of their own.
            rows = np.argsort(data.profiling_inputs[:size], kind="stable")
        traces = ProfilingTraces(
            evaluator.profiling, data.samples, data.classes, rows, data.siblings, data.masks
        )
        fitted = self.model(traces, evaluator.log_prior)
        result = evaluator.evaluate(fitted.network, fitted.blueprint, size)
        own = {"params": fitted.parameters, "points": fitted.points}
        return [replace(result, row={**result.row, **own})]

    def batch_size(self, samples: int) -> int:
        return max(_BATCH_VALUES // samples, 2)


class LinearMethod(ClassicalMethod):
    """One linear layer over some samples of the scaled trace gives the log-likelihoods."""

    @abstractmethod
    def fit(self, traces: ProfilingTraces) -> LinearFit:
        """The samples to read, and the weights and biases that give the log-likelihoods.

        Leave the class prior out: it is added before the layer is evaluated and saved.
        """

    def model(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        points, weight, bias = self.fit(traces)
        layer = nn.utils.skip_init(nn.Linear, traces.samples, traces.classes)
        weights = torch.zeros(traces.classes, traces.samples)
        weights[:, points] = torch.tensor(weight, dtype=torch.float32)
        layer.load_state_dict({"weight": weights, "bias": torch.tensor(bias + log_prior)})
        return FittedModel(layer, LINEAR, weight.size + bias.size, len(points))


class Template(LinearMethod):
    name = "template"
    point_counts: tuple[int, ...] = _POINT_COUNTS
    dimensions: tuple[int, ...] = (1, 3, 8)

    def moments(self, traces: ProfilingTraces) -> ClassMoments:
        return ClassMoments.of(traces)

    def fit(self, traces: ProfilingTraces) -> LinearFit:
        """A Gaussian template with one pooled covariance, after linear discriminant analysis.

        Every number of samples, shrinkage and number of dimensions is fitted without the last
        fifth of the traces (at most 10,000). The choice with the most perceived information on
        those is fitted again to all. `_Discriminant` gives the formulas.
        """
        first, last = traces.split()
        trial = _Discriminant(first, self.moments(first))
        held_out = [(inputs[:, trial.points], labels) for inputs, labels in last.batches()]
        inputs, labels = (torch.cat(each).numpy() for each in zip(*held_out, strict=True))
        log_prior = class_log_prior(labels, traces.classes)
        gains = {}
        for count in sorted({min(count, len(trial.points)) for count in self.point_counts}):
            for choice, (weight, bias) in trial.templates(count, self.dimensions).items():
                scores = inputs[:, :count] @ weight.T.astype(np.float32) + bias.astype(np.float32)
                information = perceived_information(scores + log_prior, labels, log_prior)
                gains[count, choice] = information.bits
        count, choice = max(gains, key=gains.__getitem__)
        final = _Discriminant(traces, self.moments(traces), trial.points[:count])
        return final.points, *final.templates(count, self.dimensions)[choice]


class Correlation(LinearMethod):
    name = "correlation"

    def fit(self, traces: ProfilingTraces) -> LinearFit:
        """A profiled correlation attack, at the one sample x that correlates most with the label.

        With h a class's `modelled_leakage` less its mean, and r the correlation, least squares give

            x = centre + a·h + Gaussian noise,  a = r √(Var x / Var h),  σ² = (1 − r²) Var x
            log-likelihood = (a·h / σ²) × (x − centre − a·h / 2) + a term that all classes share

        Summed over traces, it orders the guesses by the covariance of x with their a·h, less half
        of the latter's variance. Unlike a correlation coefficient, it adds up as other scores do.
        """
        moments, leaked = ClassMoments.of(traces), modelled_leakage(traces.classes)
        correlations = moments.correlations(leaked)
        point = int(abs(correlations).argmax())
        shares, variance = moments.counts / moments.counts.sum(), moments.variance[point]
        centred = leaked - shares @ leaked
        slope = correlations[point] * np.sqrt(variance / max(shares @ centred**2, _RIDGE))
        noise = max(variance * (1 - correlations[point] ** 2), _RIDGE)
        weight = slope * centred / noise
        bias = -weight * (slope * centred / 2 + moments.centre[point])
        return np.array([point]), weight[:, None], bias


CLASSICAL: list[Method] = [Template(), Correlation()]


class _Discriminant:
    """Linear discriminant analysis (LDA) of given samples, or else of those that leak most.

    The noise has one covariance Σ, pooled over the classes. Traces are whitened by (Σ + λI)^−½,
    where λ is the shrinkage, and projected on the directions in which the class means differ most.
    With z a projected trace and m a class's projected mean, both measured from the overall mean:

        log-likelihood = m·z − |m|² / 2 + a term that all classes share
    """

    def __init__(
        self,
        traces: ProfilingTraces,
        moments: ClassMoments,
        points: NDArray[np.int64] | None = None,
    ) -> None:
        total, self._terms = len(traces.rows), moments.terms
        most = min(_POINT_COUNTS[-1], max(total // 2, 1))
        self.points = moments.leakiest[:most] if points is None else points
        self._counts, self._centre = moments.counts, moments.centre[self.points]
        self._means = moments.means[:, self.points]
        class_means = torch.tensor(self._means + self._centre, dtype=torch.float32)
        scatter = torch.zeros(len(self.points), len(self.points), dtype=torch.float64)
        for inputs, labels in traces.batches():
            noise = inputs[:, self.points] - class_means[labels]
            scatter += noise.T @ noise
        levels = moments.terms + 1 if moments.terms else (moments.counts > 0).sum()
        self._covariance = scatter.numpy() / max(total - levels, 1)

    def templates(
        self, count: int, choices: tuple[int, ...]
    ) -> dict[tuple[float, int], tuple[Matrix, Matrix]]:
        """On the first `count` points: weight and bias, by shrinkage and number of dimensions."""
        variances, axes = np.linalg.eigh(self._covariance[:count, :count])
        variances = np.maximum(variances, 0) + _RIDGE * (1 + variances.max())
        templates = {}
        for shrinkage in _SHRINKAGES:
            whitening = axes / np.sqrt(variances + shrinkage)
            means, counts = self._means[:, :count] @ whitening, self._counts[:, None]
            _, _, directions = np.linalg.svd(np.sqrt(counts) * means, full_matrices=False)
            projected = _shrunk_means(means @ directions.T, counts, self._terms)
            for dimensions in {min(each, len(directions)) for each in choices}:
                kept = projected[:, :dimensions]
                weight = kept @ directions[:dimensions] @ whitening.T
                bias = -(kept**2).sum(axis=1) / 2 - weight @ self._centre[:count]
                templates[shrinkage, dimensions] = weight, bias
        return templates


def _shrunk_means(means: Matrix, counts: Matrix, terms: int | None) -> Matrix:
    """The class means, drawn towards a line through all: a rare class's mean is mostly noise.

    `means` is shaped (classes, directions) and `counts` (classes, 1). The noise is whitened, so the
    mean m of n traces has a variance of 1 / n. Per direction, the line is the least-squares fit of
    m on `modelled_leakage`, weighted by n. For N traces in C classes, by empirical Bayes:

        τ² = max(Σ n (m − line)² − C, 0) / N,  the variance of the true means around the line
        shrunk mean = line + (m − line) × nτ² / (nτ² + 1)

    Means that are linear in d `terms` are all as well known: C becomes d, and each n is N / d.
    """
    leaked = modelled_leakage(len(means))[:, None]
    leaked = leaked - (counts * leaked).sum() / counts.sum()
    on_line = leaked * (counts * leaked * means).sum(0) / max((counts * leaked**2).sum(), 1)
    beyond_noise = (counts * (means - on_line) ** 2).sum(axis=0) - (terms or (counts > 0).sum())
    sizes = counts.sum() / terms if terms else counts
    residual_snr = sizes * np.maximum(beyond_noise, 0) / counts.sum()
    return np.asarray(on_line + (means - on_line) * residual_snr / (residual_snr + 1))
