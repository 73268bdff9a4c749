"""The classical second-order attack, and the moments that it and the mixture start from."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from study.sca.leakage import is_power_of_two
from study.sca.methods.classical import FittedModel, ProfilingTraces
from study.sca.methods.masked import MaskedMethod
from study.sca.metrics.information import LogProbs
from study.sca.networks.blueprints import PRODUCT
from study.sca.networks.second_order import ProductNetwork, clipped_product, signed_bits

_ROWS_AT_ONCE = 4096
_UNEQUAL = 2.5
"""A χ² per bit that equal weights exceed once in 200 fits."""
_REACHES = (0, 1, 2, 4, 8, 13, 24, 48)


def label_terms(classes: int) -> Tensor:
    """A value's bits or, for labels of another kind such as a weight, the label itself."""
    return (
        signed_bits(classes) if is_power_of_two(classes) else torch.arange(classes)[:, None] * 1.0
    )


@dataclass(frozen=True)
class PairMoments:
    """How the product of any two centred samples follows each bit of the label, in float64.

    If a mask leaks as Σ a_k φ_k(m) and the masked value as Σ b_k φ_k(m ⊕ y), with bits φ of ±½:

        E[x xᵀ | y] = covariance − Σ_k φ_k(y) (a_k b_kᵀ + b_k a_kᵀ) / 2
    """

    covariance: Tensor
    slopes: Tensor
    """Of x xᵀ on each of `label_terms`, shaped (terms, samples, samples)."""
    squares: Tensor
    """Each term's sum of squares over the traces."""

    @classmethod
    def of(cls, inputs: Tensor, labels: Tensor, classes: int) -> Self:
        terms = label_terms(classes)[labels]
        terms -= terms.mean(dim=0)
        sums = torch.zeros(terms.shape[1], inputs.shape[1], inputs.shape[1], dtype=torch.float64)
        covariance = torch.zeros_like(sums[0])
        for rows, own in zip(inputs.split(_ROWS_AT_ONCE), terms.split(_ROWS_AT_ONCE), strict=True):
            covariance += rows.T @ rows / len(labels)
            for total, term in zip(sums, own.T, strict=True):
                total += rows.T * term @ rows
        squares = terms.square().sum(dim=0).clamp(min=1e-9)[:, None, None]
        return cls(covariance, sums / squares, squares)

    def within(self, basis: Tensor) -> "PairMoments":
        """Of the sums of samples that the columns of `basis` give."""
        covariance, slopes = (basis.T @ each @ basis for each in (self.covariance, self.slopes))
        return PairMoments(covariance, slopes, self.squares)

    @property
    def scores(self) -> Tensor:
        """The slopes in standard errors."""
        variances = self.covariance.diagonal().clamp(min=1e-9)
        noise = variances.outer(variances) + self.covariance**2
        return self.slopes * (self.squares / noise).sqrt()

    def best_pair(self) -> "BestPair":
        """Of single samples, or of moving means, which suit a share that is wide or jitters."""
        places = torch.arange(len(self.covariance))
        means = ((abs(places[:, None] - places) <= reach).double() for reach in _REACHES)
        return max(map(self._best_pair_of, means), key=lambda pair: pair.score)

    def _best_pair_of(self, filters: Tensor) -> "BestPair":
        """By equal bit weights or by free ones, whose χ² is compared as z = √(2χ²) − √(2f)."""
        filters = (
            filters / (filters @ self.covariance * filters).sum(1, True).clamp(min=1e-9).sqrt()
        )
        moments = self.within(filters.T)
        slopes, scores, width = moments.slopes, moments.scores, len(self.slopes)
        equal = scores.sum(dim=0).abs() * math.sqrt(2 / width) - math.sqrt(2)
        best = equal.maximum((2 * scores.square().sum(dim=0)).sqrt() - math.sqrt(2 * width))
        pair = divmod(int(best.argmax()), len(best))
        own, own_scores = slopes[:, *pair], scores[:, *pair]
        spread = float((own_scores - own_scores.mean()).square().sum())
        trust = 1 - width / spread if spread > _UNEQUAL * width else 0
        weights = own.mean() + trust * (own - own.mean())
        partners = torch.tensordot(weights, scores[:, list(pair)], 1).abs()
        return BestPair(float(best.max()), filters[list(pair)], weights, partners)


class BestPair(NamedTuple):
    score: float
    filters: Tensor
    """They give its two factors, each of variance 1. Shaped (2, samples)."""
    weights: Tensor
    """The product's slopes, drawn towards their mean as far as noise explains their spread."""
    partners: Tensor
    """How well each sample does with each of the factors, shaped (2, samples)."""


class CentredProduct(MaskedMethod):
    name = "centred_product"

    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """The product p of two centred samples, or means of samples, that fits the label best.

        It is taken as a level h, linear in the label's bits, plus Gaussian noise of variance σ²:

            log-likelihood = (h / σ²) × (p − mean p − h / 2) + a term that all classes share
        """
        inputs, labels = traces.loaded()
        pair = PairMoments.of(inputs, labels, traces.classes).best_pair()
        levels, filters = label_terms(traces.classes) @ pair.weights.float(), pair.filters.float()
        noise = clipped_product(inputs, filters) - levels[labels]
        slopes = levels / noise.var().clamp(min=1e-9)
        network = ProductNetwork(traces.samples, traces.classes)
        bias = torch.tensor(log_prior) - slopes * (noise.mean() + levels / 2)
        network.load_state_dict({"filters": filters, "weight": slopes, "bias": bias})
        return FittedModel(network, PRODUCT, 2 * traces.classes, int(filters.any(dim=0).sum()))
