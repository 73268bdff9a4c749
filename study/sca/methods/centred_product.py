"""The classical second-order attack, and the moments that it and the mixture start from."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from study.sca.leakage import is_power_of_two
from study.sca.methods.classical import FittedModel, ProfilingTraces
from study.sca.methods.masked import MaskedMethod
from study.sca.metrics.information import LogProbs
from study.sca.networks.blueprints import PRODUCT
from study.sca.networks.second_order import ProductNetwork, clipped_product, signed_bits

_ROWS_AT_ONCE = 4096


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
    scores: Tensor
    """The slopes in standard errors."""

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
        variances = covariance.diagonal().clamp(min=1e-9)
        errors = ((variances.outer(variances) + covariance**2) / squares).sqrt()
        return cls(covariance, sums / squares, sums / squares / errors)

    def best_pair(self) -> tuple[int, int]:
        """By equal bit weights or by free ones, whose χ² is compared as z = √(2χ²) − √(2f)."""
        scores, width = self.scores, len(self.slopes)
        equal = scores.sum(dim=0).abs() * math.sqrt(2 / width) - math.sqrt(2)
        free = (2 * scores.square().sum(dim=0)).sqrt() - math.sqrt(2 * width)
        first, second = divmod(int(equal.maximum(free).argmax()), len(equal))
        return first, second

    def bit_weights(self, pair: tuple[int, int]) -> Tensor:
        """The pair's slopes, drawn towards their mean as far as noise explains their spread."""
        slopes, scores = (each[:, *pair] for each in (self.slopes, self.scores))
        spread = float((scores - scores.mean()).square().sum())
        trust = max(1 - len(slopes) / max(spread, 1e-9), 0)
        return slopes.mean() + trust * (slopes - slopes.mean())


class CentredProduct(MaskedMethod):
    name = "centred_product"

    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """The product p of the two centred samples that follows the label best, or one's square.

        It is taken as a level h, linear in the label's bits, plus Gaussian noise of variance σ²:

            log-likelihood = (h / σ²) × (p − mean p − h / 2) + a term that all classes share
        """
        inputs, labels = traces.loaded()
        moments = PairMoments.of(inputs, labels, traces.classes)
        pair = moments.best_pair()
        levels = label_terms(traces.classes) @ moments.bit_weights(pair).float()
        noise = clipped_product(inputs, torch.tensor(pair)) - levels[labels]
        slopes = levels / noise.var().clamp(min=1e-9)
        network = ProductNetwork(traces.classes)
        bias = torch.tensor(log_prior) - slopes * (noise.mean() + levels / 2)
        network.load_state_dict({"points": torch.tensor(pair), "weight": slopes, "bias": bias})
        return FittedModel(network, PRODUCT, 2 * traces.classes, len(set(pair)))
