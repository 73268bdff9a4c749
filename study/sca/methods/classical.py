"""The attacks that need no neural network. To add one, write its class and list it in `CLASSICAL`.

Every study then runs it at every size, with its controls, and weighs it in the verdict.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from study.records.rows import Result
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.methods.method import Host, Method
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.information import perceived_information
from study.sca.networks.blueprints import LINEAR
from study.sca.networks.cost import classical_cost
from study.training.examples import Examples, Indices

Matrix = NDArray[np.float64]
Fitted = tuple[NDArray[np.int64], Matrix, Matrix]
"""The samples that are read, a weight per class and sample, and a bias per class."""

_POINT_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_DIMENSIONS = (1, 3, 8)
_SHRINKAGES = (0.0, 0.01, 0.3)
"""Added to the noise's variances. An oversampled trace has directions with nothing but rounding."""
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 10_000
_RIDGE = 1e-6
"""Keeps the covariance invertible where samples are constant, repeated or free of noise."""
_BATCH_VALUES = 1 << 21


@dataclass(frozen=True)
class _Traces:
    examples: Examples
    samples: int
    classes: int
    rows: Indices

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.examples.batches(self.rows, max(_BATCH_VALUES // self.samples, 2))


@dataclass(frozen=True)
class _Moments:
    counts: Matrix
    means: Matrix
    """Shaped (classes, samples), around the mean of all. An unseen class has zeros."""
    centre: Matrix
    variance: Matrix

    @classmethod
    def of(cls, traces: _Traces) -> "_Moments":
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

    @property
    def leakiest(self) -> NDArray[np.int64]:
        """The samples in order. Among many classes, a linear leak stands out only as a line."""
        total, freedom = self.counts.sum(), max((self.counts > 0).sum() - 1, 1)
        explained = self.counts @ self.means**2 / np.maximum(self.variance, _RIDGE)
        # Two chi-squared statistics, each turned into a z-score.
        by_class = np.sqrt(2 * explained) - np.sqrt(2 * freedom)
        by_line = np.sqrt(2 * total) * abs(self.correlations(_leaked(len(self.counts)))) - np.sqrt(
            2
        )
        return np.argsort(-np.maximum(by_class, by_line), kind="stable")

    def correlations(self, values: Matrix) -> Matrix:
        """Of each sample with a value per class."""
        shares = self.counts / self.counts.sum()
        centred = values - shares @ values
        spread = np.sqrt(np.maximum((shares @ centred**2) * self.variance, _RIDGE))
        correlations: Matrix = (shares * centred) @ self.means / spread
        return correlations


def _leaked(classes: int) -> Matrix:
    """What a device is taken to leak of each label: a byte's Hamming weight, or the label."""
    labels = np.arange(classes)
    return (np.bitwise_count(labels) if classes == 256 else labels).astype(np.float64)


class LinearMethod(Method):
    """One linear layer over some samples of the scaled trace gives the log-likelihoods."""

    is_for_cpu = True

    @abstractmethod
    def fit(self, traces: _Traces) -> Fitted: ...

    def cost(self, samples: int, classes: int, size: int) -> float:
        return classical_cost(samples, size)

    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        evaluator = Evaluator(data, size, host.device, max(_BATCH_VALUES // data.samples, 2))
        traces = _Traces(evaluator.profiling, data.samples, data.classes, np.arange(size))
        if data.profiling_inputs is not None:
            # So that the last traces, on which a template is chosen, have inputs of their own.
            traces = replace(traces, rows=np.argsort(data.profiling_inputs[:size], kind="stable"))
        points, weight, bias = self.fit(traces)
        layer = nn.utils.skip_init(nn.Linear, data.samples, data.classes)
        state = {"weight": torch.zeros(data.classes, data.samples)}
        state["weight"][:, points] = torch.tensor(weight, dtype=torch.float32)
        layer.load_state_dict(state | {"bias": torch.tensor(bias + evaluator.log_prior)})
        result = evaluator.evaluate(layer, LINEAR, size)
        own = {"params": weight.size + bias.size, "points": len(points)}
        return [replace(result, row={**result.row, **own})]


class Template(LinearMethod):
    name = "template"

    def fit(self, traces: _Traces) -> Fitted:
        """Its samples, shrinkage and dimensions are chosen on the last of the profiling traces."""
        size = len(traces.rows)
        split = size - min(max(round(size * _HELD_OUT_SHARE), 2), _MOST_HELD_OUT)
        trial = _Discriminant(replace(traces, rows=traces.rows[:split]))
        held_out = [
            (inputs[:, trial.points], labels)
            for inputs, labels in replace(traces, rows=traces.rows[split:]).batches()
        ]
        inputs, labels = (torch.cat(each).numpy() for each in zip(*held_out, strict=True))
        log_prior = class_log_prior(labels, traces.classes)
        gains = {}
        for count in sorted({min(count, len(trial.points)) for count in _POINT_COUNTS}):
            for choice, (weight, bias) in trial.templates(count).items():
                scores = inputs[:, :count] @ weight.T.astype(np.float32) + bias.astype(np.float32)
                gains[count, choice] = perceived_information(
                    scores + log_prior, labels, log_prior
                ).bits
        count, choice = max(gains, key=gains.__getitem__)
        final = _Discriminant(traces, trial.points[:count])
        return final.points, *final.templates(count)[choice]


class Correlation(LinearMethod):
    name = "correlation"

    def fit(self, traces: _Traces) -> Fitted:
        """At the sample that correlates most, the likelihood of a line with Gaussian noise.

        Summed over traces, it orders the guesses by covariance, less half of their own variance.
        """
        moments, leaked = _Moments.of(traces), _leaked(traces.classes)
        correlations = moments.correlations(leaked)
        point = int(abs(correlations).argmax())
        shares, variance = moments.counts / moments.counts.sum(), moments.variance[point]
        centred = leaked - shares @ leaked
        slope = correlations[point] * np.sqrt(variance / max(shares @ centred**2, _RIDGE))
        noise = max(variance * (1 - correlations[point] ** 2), _RIDGE)
        weight = slope * centred / noise
        return (
            np.array([point]),
            weight[:, None],
            -weight * (slope * centred / 2 + moments.centre[point]),
        )


CLASSICAL: list[Method] = [Template(), Correlation()]


class _Discriminant:
    """Linear discriminant analysis of the samples that leak most."""

    def __init__(self, traces: _Traces, points: NDArray[np.int64] | None = None) -> None:
        moments, total = _Moments.of(traces), len(traces.rows)
        most = min(_POINT_COUNTS[-1], max(total // 2, 1))
        self.points = moments.leakiest[:most] if points is None else points
        self._counts, self._centre = moments.counts, moments.centre[self.points]
        self._means = moments.means[:, self.points]
        class_means = torch.tensor(self._means + self._centre, dtype=torch.float32)
        scatter = torch.zeros(len(self.points), len(self.points), dtype=torch.float64)
        for inputs, labels in traces.batches():
            noise = inputs[:, self.points] - class_means[labels]
            scatter += noise.T @ noise
        self._covariance = scatter.numpy() / max(total - (moments.counts > 0).sum(), 1)

    def templates(self, count: int) -> dict[tuple[float, int], tuple[Matrix, Matrix]]:
        """On the first `count` points: weight and bias, by shrinkage and number of dimensions."""
        variances, axes = np.linalg.eigh(self._covariance[:count, :count])
        variances = np.maximum(variances, 0) + _RIDGE * (1 + variances.max())
        return {
            (shrinkage, dimensions): template
            for shrinkage in _SHRINKAGES
            for dimensions, template in self._templates(
                axes / np.sqrt(variances + shrinkage)
            ).items()
        }

    def _templates(self, whitening: Matrix) -> dict[int, tuple[Matrix, Matrix]]:
        count = len(whitening)
        means, counts = self._means[:, :count] @ whitening, self._counts[:, None]
        _, strengths, directions = np.linalg.svd(np.sqrt(counts) * means, full_matrices=False)
        # The mean of a rare class is mostly noise, so it is drawn towards a line through all.
        centres, leaked = means @ directions.T, _leaked(len(means))[:, None]
        leaked = leaked - (counts * leaked).sum() / counts.sum()
        line = leaked * (counts * leaked * centres).sum(0) / max((counts * leaked**2).sum(), 1)
        excess = (counts * (centres - line) ** 2).sum(axis=0) - (counts > 0).sum()
        trust = counts * np.maximum(excess, 0) / counts.sum()
        centres = line + (centres - line) * trust / (trust + 1)
        templates = {}
        for dimensions in {min(each, len(strengths)) for each in _DIMENSIONS}:
            kept = centres[:, :dimensions]
            weight = kept @ directions[:dimensions] @ whitening.T
            templates[dimensions] = (
                weight,
                -(kept**2).sum(axis=1) / 2 - weight @ self._centre[:count],
            )
        return templates
