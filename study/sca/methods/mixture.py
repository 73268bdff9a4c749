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
_SIZES = (0.95, 1.0, 1.05, 1.1)
"""The moments give the shares' size only roughly, and at low noise EM is slow to mend it."""
_MOST_BIAS = 0.4
_ROWS_AT_ONCE = 1000


class Mixture(MaskedMethod):
    """The model of `share_model`, with the mask as the hidden variable of a Gaussian mixture."""

    name = "mixture"

    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """It starts from the second-order moments, and is refined by expectation-maximisation (EM).

        EM first gives each share one pattern, then each bit, and then takes in all samples. A start
        with a pair of samples per bit takes over if it does better. EM seeks to explain the traces
        and not the labels, and on a real device soon drifts away from them. So each stage stops as
        soon as held-out traces gain no more information.
        """
        fitted, held = (_Labelled(*each.loaded()) for each in traces.split())
        pairs = PairMoments.of(*fitted, traces.classes)
        start = max(_starts(pairs, held, traces.classes), key=lambda each: each.merit)
        width = start.weights.shape[1]
        moments = ShareMoments.of(fitted.inputs, torch.zeros(len(fitted.labels), 2 * width))
        moments = replace(moments, terms=torch.eye(2 * width, dtype=torch.float64) / 4)
        shrinkage = min(start.shrinkage, _MOST_SHRINKAGE)
        refiner = _Refiner(fitted, held, moments, shrinkage)
        bias = _mask_bias(fitted, start, traces.classes)
        first = replace(moments.within(start.basis), term_means=bias)
        tries = {(start.shrinkage, 1.0), *((shrinkage, size) for size in _SIZES)}
        best = max(refiner.best(first, size * start.slopes, own) for own, size in sorted(tries))
        best = refiner.refined(best, start.basis, start.weights)
        best = refiner.refined(best, start.basis, None)
        basis, slopes = _by_bits(pairs, shrinkage)
        if best < (apart := refiner.best(moments.within(basis), slopes, shrinkage)):
            best = refiner.refined(apart, basis, None)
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


def _starts(moments: PairMoments, held: _Labelled, classes: int) -> Iterator[_Start]:
    """Models with one pattern per share, for several bases and shrinkages."""
    pair = moments.best_pair()
    products = torch.nn.functional.normalize(pair.weights, dim=0)
    weights = products.abs().sqrt() * torch.stack([torch.ones_like(products), products.sign()])
    levels = -(signed_bits(classes).double() @ products)[held.labels]
    for basis in (pair.filters.T, *bases(pair.partners, 4 * len(held.labels))):
        own, seen = moments.within(basis), held.inputs.double() @ basis
        for shrinkage in SHRINKAGES:
            for patterns, form in _patterns(own, products, shrinkage):
                statistic = (seen @ form * seen).sum(dim=1)
                merit = torch.corrcoef(torch.stack([statistic, levels]))[0, 1].nan_to_num()
                slopes = torch.cat(list(map(torch.outer, patterns, weights)), dim=1)
                yield _Start(basis, shrinkage, weights, slopes, float(merit))


def _mask_bias(fitted: _Labelled, start: _Start, classes: int) -> Tensor:
    """The means of both shares' bits. A mask whose bits have the mean μ leaks at first order:

    E[φ(m ⊕ y) | y] = −2μ φ(y)
    """
    bits = signed_bits(classes)[fitted.labels]
    first_order = start.basis.T @ (4 * fitted.inputs.T @ bits / len(bits)).double()
    others = torch.stack([each.flatten() for each in start.slopes.chunk(2, dim=1)[::-1]], dim=1)
    means: Tensor = torch.linalg.pinv(others, rtol=0.1) @ first_order.flatten() / -2
    return means.clamp(-_MOST_BIAS, _MOST_BIAS).repeat_interleave(bits.shape[1])


def _model(moments: ShareMoments, slopes: Tensor, shrinkage: float, may_overlap: bool) -> SharePair:
    """Each bit of a share is set as often as the moments say. Either share may be the mask."""
    pair = moments.model(slopes, shrinkage, may_overlap)
    odds = (0.5 + moments.term_means.clamp(-_MOST_BIAS, _MOST_BIAS)).logit().float()
    pair.bias.add_(odds.view(2, -1) @ pair.bits.T)
    return pair


def _by_bits(moments: PairMoments, shrinkage: float) -> tuple[Tensor, Tensor]:
    """A basis and slopes for bits that each leak in a pair of their own, as in bitsliced code."""
    samples = torch.eye(len(moments.covariance), dtype=torch.float64)
    pairs = [divmod(int(each.abs().argmax()), len(samples)) for each in moments.scores]
    basis = samples[:, sorted({sample for pair in pairs for sample in pair})]
    own, bits = moments.within(basis), torch.eye(len(pairs), dtype=torch.float64)
    patterns = torch.stack([next(_patterns(own, bit, shrinkage))[0] for bit in bits], dim=2)
    return basis, torch.cat(list(patterns), dim=1)


def _patterns(
    moments: PairMoments, products: Tensor, shrinkage: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """The shares' patterns, and the quadratic form that shows them: apart, and then as one.

    If the shares leak with the patterns a and b, the products fall with the label's bits by
    M = (abᵀ + baᵀ) / 2 = ppᵀ − qqᵀ, where a = p + q and b = p − q. In whitened traces, p and q
    are the eigenvectors at the two ends of M's spectrum. Shares in one sample have only one.
    """
    variances, axes = torch.linalg.eigh(moments.covariance)
    roots = (variances.clamp(min=0) + shrinkage).sqrt()
    whitening, falls = axes / roots, -torch.tensordot(products, moments.slopes, 1)
    sizes, vectors = torch.linalg.eigh(whitening.T @ falls @ whitening)
    ends, vectors = torch.stack([sizes[-1].relu(), -(-sizes[0]).relu()]), vectors[:, [-1, 0]]
    filters = whitening @ vectors
    for kept in (ends, ends * (ends.abs() == ends.abs().max())):
        explained = kept.abs().max() * products.abs().sum() / 2
        scale = (_MOST_EXPLAINED / explained).clamp(max=1)
        p, q = (axes * roots @ vectors * (scale * kept.abs()).sqrt()).T
        yield torch.stack([p + q, p - q]), filters * kept @ filters.T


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

    def best(self, moments: ShareMoments, slopes: Tensor, shrinkage: float) -> _Fit:
        """Without masks, chance alone can make two shares seem to overlap. So both are tried."""
        pairs = [_model(moments, slopes, shrinkage, True)]
        pairs += [] if pairs[0].overlap is None else [_model(moments, slopes, shrinkage, False)]
        return max(
            _Fit(information(each(self.held.inputs), self.held.labels), each) for each in pairs
        )

    def refined(self, best: _Fit, basis: Tensor, weights: Tensor | None) -> _Fit:
        """`best`, or a better fit within this basis. `weights` are as for `ShareMoments.slopes`."""
        for rounds in _ROUNDS_PER_CHECK:
            pair, overlaps = best.pair, best.pair.overlap is not None
            for _ in range(rounds):
                moments = self._expected(pair).within(basis)
                slopes = moments.slopes(weights)
                pair = _model(moments, slopes, self.shrinkage, overlaps)
            if not best < (fit := self.best(moments, slopes, self.shrinkage)):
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
