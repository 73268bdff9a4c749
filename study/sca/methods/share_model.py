"""A masked device as a Gaussian model: what share templates and the mixture both fit.

    trace = centre + A·φ(m) + B·φ(m ⊕ y) + noise

φ gives a value's bits as ±½, m is the mask and y the label. The noise has one covariance Σ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from study.sca.methods.classical import FittedModel
from study.sca.metrics.information import LogProbs, perceived_information
from study.sca.networks.blueprints import shares_blueprint
from study.sca.networks.second_order import SharePair, SharePairs, signed_bits

POINT_COUNTS = (4, 8, 16, 32, 64, 128, 256)
SHRINKAGES = (1e-4, 0.01, 0.3)
"""Added to the variances of standardised samples."""

_BIT_VARIANCE = 0.25
_OVERLAP = 0.2
"""From this correlation between the shares' patterns on, they are modelled jointly."""
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class ShareMoments:
    """The covariances of the samples x and of the 2 × bits terms φ of both shares, in float64."""

    samples: Tensor
    cross: Tensor
    """Shaped (samples, terms)."""
    terms: Tensor
    sample_means: Tensor
    term_means: Tensor

    @classmethod
    def of(cls, inputs: Tensor, terms: Tensor) -> Self:
        both, count = torch.cat([inputs, terms], dim=1), inputs.shape[1]
        means = both.mean(dim=0).double()
        joint = (both.T @ both).double() / len(both) - means.outer(means)
        own, rest = slice(count), slice(count, None)
        return cls(joint[own, own], joint[own, rest], joint[rest, rest], means[own], means[rest])

    def at(self, points: Tensor) -> "ShareMoments":
        samples, means = self.samples[points][:, points], self.sample_means[points]
        return ShareMoments(samples, self.cross[points], self.terms, means, self.term_means)

    def slopes(self, weights: Tensor | None) -> Tensor:
        """A and B side by side, by least squares.

        Given `weights`, shaped (2, bits), each share leaks only that sum of its bits.
        """
        basis = torch.eye(len(self.terms)) if weights is None else torch.block_diag(*weights)
        basis = basis.double()
        inverse = torch.linalg.pinv(basis @ self.terms @ basis.T, rtol=1e-6, hermitian=True)
        return torch.as_tensor(self.cross @ basis.T @ inverse @ basis)

    def model(self, slopes: Tensor, shrinkage: float, is_joint: bool | None = None) -> SharePair:
        """With F = [A B]ᵀ Σ⁻¹ and G = F [A B], log p(x | φ) = φ·F(x − centre) − φ·G·φ / 2.

        Shares that hardly overlap are taken apart, each with the other as Gaussian noise.
        """
        noise = self.samples - slopes @ self.terms @ slopes.T
        variances, axes = torch.linalg.eigh(noise)
        # Moments that were estimated apart can leave a direction with less than no noise.
        total = (axes * (self.samples @ axes)).sum(dim=0)
        variances = variances.maximum(_LEAST_NOISE * total).clamp(min=0) + shrinkage
        filters = slopes.T @ axes / variances @ axes.T
        gram, width = filters @ slopes, slopes.shape[1] // 2
        halves = slice(width), slice(width, None)
        overlap, own = gram[halves], [gram[each, each] for each in halves]
        if is_joint is None:
            is_joint = bool(overlap.norm() ** 2 > _OVERLAP**2 * own[0].norm() * own[1].norm())
        bits, centre = signed_bits(2**width).double(), self.sample_means - slopes @ self.term_means
        pair = SharePair(len(slopes), len(bits), is_joint).requires_grad_(False)
        for share, (half, other) in enumerate([halves, halves[::-1]]):
            weight = filters[half]
            if not is_joint:
                precision = gram[other, other] + torch.eye(width) / _BIT_VARIANCE
                weight = weight - gram[half, other] @ torch.linalg.solve(precision, filters[other])
            energies = (bits @ weight @ slopes[:, half] * bits).sum(dim=1)
            pair.weight[share], pair.bias[share] = weight, -energies / 2 - bits @ weight @ centre
        if pair.overlap is not None:
            pair.overlap.copy_(-overlap)
        return pair


def information(log_likelihoods: Tensor, labels: Tensor) -> float:
    """The perceived information of held-out traces, by which fits are chosen."""
    classes = log_likelihoods.shape[1]
    even = np.full(classes, -np.log(classes), np.float32)
    return perceived_information(log_likelihoods.detach().numpy(), labels.numpy(), even).bits


def share_network(
    pairs: Sequence[tuple[Tensor, SharePair]], samples: int, log_prior: LogProbs
) -> FittedModel:
    """Over whole traces, from models that each read only the points beside it."""
    parameters = sum(each.numel() for _, pair in pairs for each in pair.parameters())
    for points, pair in pairs:
        weight = torch.zeros(*pair.weight.shape[:2], samples)
        weight[:, :, points] = pair.weight.detach()
        pair.weight = nn.Parameter(weight)
    network = SharePairs([pair for _, pair in pairs], torch.tensor(log_prior))
    blueprint = shares_blueprint([pair.overlap is not None for _, pair in pairs])
    used = torch.cat([points for points, _ in pairs]).unique()
    return FittedModel(network, blueprint, parameters, len(used))
