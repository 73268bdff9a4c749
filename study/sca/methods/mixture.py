"""The attack on a masked device whose masks nobody knows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from study.sca.methods.centred_product import PairMoments
from study.sca.methods.classical import FittedModel, ProfilingTraces
from study.sca.methods.masked import MaskedMethod
from study.sca.methods.share_model import (
    MOST_POINTS,
    SHRINKAGES,
    ShareMoments,
    bases,
    information,
    share_network,
)
from study.sca.metrics.information import LogProbs
from study.sca.networks.second_order import SharePair, relative_chances, signed_bits, xor_table

_ROUNDS_PER_CHECK = (3, 5, 8, 14)
_MOST_SHRINKAGE = 0.01
"""EM would take more for noise, and round after round explain less of the traces."""
_MOST_EXPLAINED = 0.9
"""Of the variance in any direction, at the start. EM cannot leave a model without noise."""
_ROWS_AT_ONCE = 1000


class Mixture(MaskedMethod):
    """The model of `share_model`, with the mask as the hidden variable of a Gaussian mixture."""

    name = "mixture"

    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """It starts from the second-order moments, and is refined by expectation-maximisation (EM).

        EM first gives each share one pattern, then each bit, and then takes in all samples. It
        seeks to explain the traces and not the labels, and on a real device soon drifts away from
        them. So each stage stops as soon as held-out traces gain no more information.
        """
        fitted, held = (_Labelled(*each.loaded()) for each in traces.split())
        start = max(_starts(fitted, held, traces.classes), key=lambda each: each.merit)
        width = start.weights.shape[1]
        moments = ShareMoments.of(fitted.inputs, torch.zeros(len(fitted.labels), 2 * width))
        moments = replace(moments, terms=torch.eye(2 * width, dtype=torch.float64) / 4)
        shrinkage = min(start.shrinkage, _MOST_SHRINKAGE)
        refiner = _Refiner(fitted, held, moments, shrinkage)
        first = moments.within(start.basis)
        best = max(
            refiner.scored(first.model(start.slopes, s)) for s in {shrinkage, start.shrinkage}
        )
        best = refiner.refined(best, start.basis, start.weights)
        best = refiner.refined(best, start.basis, None)
        if start.basis.shape[1] < traces.samples <= MOST_POINTS:
            best = refiner.refined(best, torch.eye(traces.samples).double(), None)
        return share_network([best.pair], log_prior)


class _Labelled(NamedTuple):
    inputs: Tensor
    labels: Tensor


class _Start(NamedTuple):
    basis: Tensor
    shrinkage: float
    weights: Tensor
    """Of each share's bits, shaped (2, bits)."""
    slopes: Tensor
    merit: float
    """How well its second-order statistic correlates with the held-out labels."""


def _starts(fitted: _Labelled, held: _Labelled, classes: int) -> Iterator[_Start]:
    """Models from the moments alone, for several bases and shrinkages.

    If the shares leak with the patterns a and b, the products fall with the label's weight by
    M = (abᵀ + baᵀ) / 2 = ppᵀ − qqᵀ, where a = p + q and b = p − q. In whitened traces, p and q
    are the eigenvectors at the two ends of M's spectrum. Shares in one sample have only one.
    """
    moments = PairMoments.of(*fitted, classes)
    pair = moments.best_pair()
    products = torch.nn.functional.normalize(pair.weights, dim=0)
    weights = products.abs().sqrt() * torch.stack([torch.ones_like(products), products.sign()])
    falls = -torch.tensordot(products, moments.slopes, 1)
    levels = -(signed_bits(classes).double() @ products)[held.labels]
    for basis in (pair.filters.T, *bases(pair.partners, len(fitted.labels))):
        variances, axes = torch.linalg.eigh(basis.T @ moments.covariance @ basis)
        own_falls, seen = basis.T @ falls @ basis, held.inputs.double() @ basis
        for shrinkage in SHRINKAGES:
            roots = (variances.clamp(min=0) + shrinkage).sqrt()
            whitening = axes / roots
            sizes, vectors = torch.linalg.eigh(whitening.T @ own_falls @ whitening)
            ends, vectors = (
                torch.stack([sizes[-1].relu(), -(-sizes[0]).relu()]),
                vectors[:, [-1, 0]],
            )
            squares = (seen @ (whitening @ vectors)) ** 2
            for kept in (ends, ends * (ends.abs() == ends.abs().max())):
                merit = torch.corrcoef(torch.stack([squares @ kept, levels]))[0, 1].nan_to_num()
                explained = kept.abs().max() * products.abs().sum() / 2
                scale = (_MOST_EXPLAINED / explained).clamp(max=1)
                p, q = (axes * roots @ vectors * (scale * kept.abs()).sqrt()).T
                slopes = torch.cat([(p + q).outer(weights[0]), (p - q).outer(weights[1])], dim=1)
                yield _Start(basis, shrinkage, weights, slopes, float(merit))


@dataclass(frozen=True)
class _Fit:
    information: float
    pair: SharePair

    def __lt__(self, other: "_Fit") -> bool:
        return self.information < other.information


@dataclass(frozen=True)
class _Refiner:
    fitted: _Labelled
    held: _Labelled
    moments: ShareMoments
    """Of all samples. Only what concerns the samples alone is read."""
    shrinkage: float

    def scored(self, pair: SharePair) -> _Fit:
        return _Fit(information(pair(self.held.inputs), self.held.labels), pair)

    def refined(self, best: _Fit, basis: Tensor, weights: Tensor | None) -> _Fit:
        """`best`, or a better fit within this basis. `weights` are as for `ShareMoments.slopes`."""
        pair = best.pair
        for rounds in _ROUNDS_PER_CHECK:
            for _ in range(rounds):
                moments = self._expected(pair).within(basis)
                pair = moments.model(moments.slopes(weights), self.shrinkage)
            if not best < (fit := self.scored(pair)):
                break
            best = fit
        return best

    def _expected(self, pair: SharePair) -> ShareMoments:
        """The E-step: the moments, with each trace's mask spread over its posterior."""
        bits, count = pair.bits, len(self.fitted.labels)
        by_label = torch.zeros(len(bits), len(bits))
        cross = torch.zeros_like(self.moments.cross)
        parts = (each.split(_ROWS_AT_ONCE) for each in self.fitted)
        for inputs, labels in zip(*parts, strict=True):
            posterior = relative_chances(pair.mask_logits(inputs, labels))
            posterior /= posterior.sum(dim=1, keepdim=True)
            by_label.index_add_(0, labels, posterior)
            masks = posterior @ bits
            # A set bit of the label flips that bit of the masked value.
            cross += inputs.T @ torch.cat([masks, -2 * masks * bits[labels]], dim=1)
        both = by_label.T.gather(1, xor_table(len(bits))).double() / count
        chances = (
            torch.cat([both.sum(dim=1).diag(), both], 1),
            torch.cat([both.T, both.sum(0).diag()], 1),
        )
        terms = torch.block_diag(bits, bits).double()
        means = torch.cat([both.sum(dim=1), both.sum(dim=0)]) @ terms
        return replace(
            self.moments,
            cross=cross / count - self.moments.sample_means.outer(means),
            terms=terms.T @ torch.cat(chances) @ terms - means.outer(means),
            term_means=means,
        )
