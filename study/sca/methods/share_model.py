"""A masked device as a Gaussian model: what share templates and the mixture both fit.

    trace = centre + A·φ(m) + B·φ(m ⊕ y) + noise

φ gives a value's bits as ±½, m is the mask and y the label. The noise has one covariance Σ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from study.sca.methods.classical import FittedModel
from study.sca.metrics.information import LogProbs, perceived_information
from study.sca.networks.blueprints import shares_blueprint
from study.sca.networks.second_order import SharePair, SharePairs, signed_bits

MOST_POINTS = 256
SHRINKAGES = (1e-4, 0.01, 0.3)
"""Added to the variances of standardised samples."""

_POINT_COUNTS = (2, 4, 8, 16, 32, 64, 128, MOST_POINTS)
_RUNS = (4, 16)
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
    basis: Tensor | None = None

    @classmethod
    def of(cls, inputs: Tensor, terms: Tensor) -> Self:
        both, count = torch.cat([inputs, terms], dim=1), inputs.shape[1]
        means = both.mean(dim=0).double()
        joint = (both.T @ both).double() / len(both) - means.outer(means)
        own, rest = slice(count), slice(count, None)
        return cls(joint[own, own], joint[own, rest], joint[rest, rest], means[own], means[rest])

    def within(self, basis: Tensor) -> "ShareMoments":
        """Of the sums of samples that the columns of `basis` give. Its models read whole traces."""
        samples, means = basis.T @ self.samples @ basis, self.sample_means @ basis
        return ShareMoments(
            samples, basis.T @ self.cross, self.terms, means, self.term_means, basis
        )

    def slopes(self, weights: Tensor | None) -> Tensor:
        """A and B side by side, by least squares.

        Given `weights`, shaped (2, bits), each share leaks only that sum of its bits.
        """
        basis = torch.eye(len(self.terms)) if weights is None else torch.block_diag(*weights)
        basis = basis.double()
        inverse = torch.linalg.pinv(basis @ self.terms @ basis.T, rtol=1e-6, hermitian=True)
        return torch.as_tensor(self.cross @ basis.T @ inverse @ basis)

    def model(self, slopes: Tensor, shrinkage: float, may_overlap: bool = True) -> SharePair:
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
        is_joint = may_overlap and bool(
            overlap.norm() ** 2 > _OVERLAP**2 * own[0].norm() * own[1].norm()
        )
        bits, centre = signed_bits(2**width).double(), self.sample_means - slopes @ self.term_means
        basis = torch.eye(len(slopes)).double() if self.basis is None else self.basis
        pair = SharePair(len(basis), len(bits), is_joint).requires_grad_(False)
        for share, (half, other) in enumerate([halves, halves[::-1]]):
            weight = filters[half]
            if not is_joint:
                precision = gram[other, other] + torch.eye(width) / _BIT_VARIANCE
                weight = weight - gram[half, other] @ torch.linalg.solve(precision, filters[other])
            energies = (bits @ weight @ slopes[:, half] * bits).sum(dim=1)
            pair.weight[share] = weight @ basis.T
            pair.bias[share] = -energies / 2 - bits @ weight @ centre
        if pair.overlap is not None:
            pair.overlap.copy_(-overlap)
        return pair


def bases(merits: Tensor, most: int) -> Iterator[Tensor]:
    """What a model may read, as matrices shaped (samples, at `most` so many sums of samples).

    `merits` has a row per share. They are the best samples of each share in turn, and then all
    runs of a few samples, for shares that are wide or jitter.
    """
    order = merits.argsort(dim=1, descending=True).argsort(dim=1).amin(dim=0).argsort(stable=True)
    samples = torch.eye(len(order), dtype=torch.float64)
    for count in sorted({min(each, len(order), most) for each in _POINT_COUNTS}):
        yield samples[:, order[:count]]
    for run in _RUNS:
        if 2 <= len(order) / run <= most:
            yield torch.stack([each.sum(dim=1) for each in samples.split(run, dim=1)], 1) / run**0.5


def information(log_likelihoods: Tensor, labels: Tensor) -> float:
    """The perceived information of held-out traces, by which fits are chosen."""
    classes = log_likelihoods.shape[1]
    even = np.full(classes, -np.log(classes), np.float32)
    return perceived_information(log_likelihoods.detach().numpy(), labels.numpy(), even).bits


def share_network(pairs: Sequence[SharePair], log_prior: LogProbs) -> FittedModel:
    network = SharePairs(pairs, torch.tensor(log_prior))
    blueprint = shares_blueprint([pair.overlap is not None for pair in pairs])
    parameters = sum(int(each.count_nonzero()) for each in network.parameters())
    is_read = torch.cat([pair.weight.flatten(0, 1) for pair in pairs]).any(dim=0)
    return FittedModel(network, blueprint, parameters, int(is_read.sum()))
