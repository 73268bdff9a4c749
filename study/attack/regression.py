"""How much of each sample a label explains, under every guess, from sums that stream.

Traces whose labels agree under all guesses are summed first, so the work per guess does not grow
with the traces.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel
from study.sca.aes import Bytes
from study.sca.intake.inputs import distinct_rows
from study.sca.leakage import AesTarget, Fields, Leakage, Target
from study.sca.methods.classical import modelled_leakage
from study.sca.metrics.correlation import Floats, Rows
from study.sca.metrics.correlation_lead import OVERDISPERSED_FROM
from study.sca.metrics.correlation_text import can_remove, text_leaks, text_table
from study.traces.source import TraceGroup

_SUMMED_VALUES = 1 << 25
"""A pass over the traces holds no more sums than this. Longer traces take several."""
_SCORED_VALUES = 1 << 19
_STANDS_OUT = 35
"""As a χ² among the other guesses at the same sample. Each regressor adds 4 to it."""
_RIDGE = 1e-6
_MOSTLY_LINEAR = 0.75
"""Labels that owe this share of their variance to the text's bits would go with them."""


@dataclass(frozen=True)
class GuessedLabels:
    """A byte's labels under every guess: labels[i, g] = table[kinds[i], g] XOR flips[i]."""

    classes: int
    table: Bytes
    kinds: NDArray[np.intp]
    flips: Bytes | None
    inputs: Bytes
    """What the key byte meets of each trace's text."""

    @classmethod
    def of(cls, target: Target, fields: Fields) -> Self:
        """An AES target must have the value itself as its label, not the weight."""
        inputs = target.text_bytes(fields)
        zeros = np.zeros(len(inputs), np.min_scalar_type(target.guesses - 1))
        if not isinstance(target, AesTarget):
            table, kinds = distinct_rows(target.hypotheses_around(fields, zeros))
            return cls(target.classes, table, kinds, None, inputs)
        assert not Leakage(target.leakage).is_weight
        _, first, kinds = np.unique(inputs, return_index=True, return_inverse=True)
        texts = fields[target.text_field][first].repeat(target.guesses, axis=0)
        guesses = np.tile(np.arange(target.guesses, dtype=zeros.dtype), len(first))
        table = target.labels({target.text_field: texts}, guesses).reshape(len(first), -1)
        # A distance to another text byte differs between traces of one input, but not by guess.
        flips = target.labels(fields, zeros) ^ table[kinds, 0]
        return cls(target.classes, table, kinds, flips if flips.any() else None, inputs)

    @property
    def bits(self) -> int:
        return max((self.classes - 1).bit_length(), 1)

    def under_all(self, rows: Rows) -> Bytes:
        """Shaped (rows, guesses)."""
        labels = self.table[self.kinds[rows]]
        return labels if self.flips is None else np.asarray(labels ^ self.flips[rows, None])

    def under(self, guess: int) -> Bytes:
        labels = self.table[self.kinds, guess]
        return labels if self.flips is None else np.asarray(labels ^ self.flips)


class Peaks(NamedTuple):
    """Per guess, the sample that it explains best."""

    evidence: NDArray[np.float64]
    """About z² / 2, which orders the guesses as a log-likelihood would."""
    samples: Rows


class _Sums(NamedTuple):
    by_kind: Floats
    """Shaped (signs, kinds, samples)."""
    with_text: Floats
    """Each sample's product with the text's basis, shaped (columns, samples)."""


def bit_signs(values: NDArray[np.integer], bits: int) -> Floats:
    """1 for a bit that is clear and −1 for one that is set, along a new first axis."""
    return np.stack([1 - 2 * (values >> bit & 1).astype(np.float32) for bit in range(bits)])


def best_samples(
    traces: TraceGroup, labels: Sequence[GuessedLabels], has_free_weights: bool
) -> list[Peaks]:
    """Regresses every sample on each guess's `modelled_leakage`, or on each bit of its label.

    `traces` are roughly standardised float32. With n traces and K regressors, the share R² of a
    sample's variance that a guess explains gives

        χ² = −(n − K − 1) ln(1 − R²),  evidence = (χ² − K − K ln(χ² / K)) / 2

    so that e^−evidence bounds the chance of such a χ², whatever K is. One regressor is CPA.
    Where a sample leaks the bits of the text byte, they are first taken out of it and of the
    regressors. R² is then a share of what is left, and n is less by their number.
    """
    regressions = [_Regression(each, has_free_weights) for each in labels]
    width = max(_SUMMED_VALUES // sum(each.sums_per_sample for each in regressions), 1)
    for start in range(0, traces.samples, width):
        span = slice(start, min(start + width, traces.samples))
        sums = [each.empty_sums(span.stop - start) for each in regressions]
        powers, done = np.zeros((2, span.stop - start)), 0
        for block in traces.blocks(span):
            for regression, own in zip(regressions, sums, strict=True):
                regression.add(own, block, done)
            powers += block.sum(axis=0, dtype=float), np.square(block).sum(axis=0, dtype=float)
            done += len(block)
        for regression, own in zip(regressions, sums, strict=True):
            regression.score(own, powers, start)
    return [each.peaks() for each in regressions]


class _Regression:
    """One byte. Trace i's k-th term under guess g is terms[k, kinds[i], g] × signs[k, i]."""

    def __init__(self, labels: GuessedLabels, has_free_weights: bool) -> None:
        self._kinds, self._count = labels.kinds, len(labels.kinds)
        self._flips = np.zeros(self._count, np.uint8) if labels.flips is None else labels.flips
        self._sign_count = 1 if labels.flips is None else labels.bits
        if has_free_weights or labels.flips is not None:
            self._terms = bit_signs(labels.table, labels.bits)
        else:
            levels = modelled_leakage(labels.classes).astype(np.float32)
            self._terms = (levels - levels.mean())[labels.table][None]
        self._per_kind = np.bincount(self._kinds).astype(np.float32)[:, None]
        self._has_means = labels.flips is None and self._count >= 2 * len(self._per_kind)
        self._regressors = len(self._terms) if has_free_weights else 1
        table, self._text_rows = text_table(labels.inputs)
        self._text = table.astype(np.float32)
        self._totals, scatter = self._moments()
        self._text_totals = self._products_with_text()
        linear = np.einsum("jgc,kgc->gjk", self._text_totals, self._text_totals, dtype=float)
        self._whitening, self._partial_whitening = map(self._whiten, (scatter, scatter - linear))
        is_linear = np.einsum("gkk->", linear) > _MOSTLY_LINEAR * np.einsum("gkk->", scatter)
        self._removes_text = can_remove(*table.shape) and not is_linear
        guesses = labels.table.shape[1]
        self._best, self._best_at = np.zeros(guesses), np.zeros(guesses, np.int64)

    @property
    def sums_per_sample(self) -> int:
        return int(self._sign_count * self._terms.shape[1])

    def empty_sums(self, samples: int) -> _Sums:
        by_kind = np.zeros((self._sign_count, self._terms.shape[1], samples), np.float32)
        return _Sums(by_kind, np.zeros((self._text.shape[1], samples), np.float32))

    def add(self, sums: _Sums, block: Floats, first_row: int) -> None:
        rows = slice(first_row, first_row + len(block))
        _add_by_kind(sums.by_kind, block, self._kinds[rows], self._flips[rows])
        sums.with_text[:] += self._text[self._text_rows[rows]].T @ block

    def score(self, sums: _Sums, powers: NDArray[np.float64], first_sample: int) -> None:
        """`powers` holds each sample's sum, and the sum of its squares."""
        means = (powers[0] / self._count).astype(np.float32)
        scatters = powers[1] - powers[0] ** 2 / self._count
        inverses = (1 / np.where(scatters > _RIDGE * powers[1], scatters, np.inf)).astype("f4")
        for part in _slices(len(means), max(_SCORED_VALUES // self._totals.size, 1)):
            covariances = self._terms.transpose(0, 2, 1) @ sums.by_kind[:, :, part]
            covariances -= self._totals[:, :, None] * means[part]
            shares = self._explained(covariances, self._whitening) * inverses[part]
            with_text = sums.with_text[:, part]
            of_text = np.square(with_text).sum(axis=0) * inverses[part]
            leaks = text_leaks(of_text, self._count, len(with_text)) & self._removes_text
            if leaks.any():
                left = covariances[:, :, leaks] - self._text_totals @ with_text[:, leaks]
                explained = self._explained(left, self._partial_whitening) * inverses[part][leaks]
                shares[:, leaks] = self._partial_shares(explained, 1 - of_text[leaks])
            by_kind, removed = sums.by_kind[0, :, part], of_text * leaks
            fits = self._fits_means(shares, by_kind, means[part], inverses[part], removed)
            self._discount_text(shares, fits)
            best, places = shares.max(axis=1), first_sample + part.start + shares.argmax(axis=1)
            self._best_at = np.where(best > self._best, places, self._best_at)
            self._best = np.maximum(best, self._best)

    def peaks(self) -> Peaks:
        count = self._regressors
        squares = np.maximum(self._chi_squared(self._best), count)
        return Peaks((squares - count - count * np.log(squares / count)) / 2, self._best_at)

    def _chi_squared(self, shares: NDArray[np.floating]) -> NDArray[np.floating]:
        freedom = max(self._count - self._regressors - 1, 0)
        return np.asarray(-freedom * np.log1p(-np.minimum(shares, 1 - _RIDGE)))

    def _explained(self, covariances: Floats, whitening: Floats) -> Floats:
        """The sum of squares that each guess explains, shaped (guesses, samples)."""
        if self._regressors == 1:
            return np.asarray(np.square(covariances.sum(axis=0) * whitening[:, 0]))
        whitened = whitening @ covariances.transpose(1, 0, 2)
        return np.asarray(np.einsum("gks,gks->gs", whitened, whitened))

    def _partial_shares(self, explained: Floats, left: Floats) -> Floats:
        """Shares of what the text leaves, as the R² that has the same χ² with all of the traces."""
        # Of a text without noise, only rounding is left.
        shares = np.minimum(explained / np.where(left > 10 * _RIDGE, left, np.inf), 1 - _RIDGE)
        freedom = max(self._count - self._regressors - 1, 1)
        return np.asarray(-np.expm1(np.log1p(-shares) * max(1 - self._text.shape[1] / freedom, 0)))

    def _fits_means(
        self, shares: Floats, by_kind: Floats, means: Floats, inverses: Floats, removed: Floats
    ) -> NDArray[np.bool_]:
        """Whether a guess stands out by how much it explains of the inputs' mean samples.

        Among few guesses none can stand out from the rest: a real leak lifts the wrong ones too.
        `removed` is each sample's share that went with the text.
        """
        freedom = len(by_kind) - self._text.shape[1] - self._regressors - 1
        if not self._has_means or freedom <= 0:
            return np.zeros(shares.shape, bool)
        between = (np.square(by_kind - self._per_kind * means) / self._per_kind).sum(axis=0)
        most = (between * inverses - removed) / np.maximum(1 - removed, _RIDGE)
        needed = -np.expm1(-(_STANDS_OUT + 4 * self._regressors) / freedom)
        return np.asarray(shares > needed * most)

    def _discount_text(self, shares: Floats, fits: NDArray[np.bool_]) -> None:
        """Where the text leaks, all guesses explain much: only one that stands out keeps its R²."""
        spreads = shares.mean(axis=0) * (self._count - 1) / self._regressors
        lifted = np.flatnonzero(spreads > OVERDISPERSED_FROM)
        own, spreads = shares[:, lifted], spreads[lifted]
        stands_out = self._chi_squared(own) > spreads * (_STANDS_OUT + 4 * self._regressors)
        shares[:, lifted] = np.where(stands_out | fits[:, lifted], own, own / spreads)

    def _moments(self) -> tuple[Floats, NDArray[np.float64]]:
        """Each term's sum, (terms, guesses), and the terms' scatter, (guesses, terms, terms)."""
        terms, kinds, guesses = self._terms.shape

        def counts(mask: int) -> Floats:
            """Per kind, the sum over its traces of the product of the signs in `mask`."""
            signs = 1 - 2.0 * (np.bitwise_count(self._flips & mask) & 1)
            return np.bincount(self._kinds, signs, kinds).astype(np.float32)

        totals = np.stack([counts(1 << k) @ self._terms[k] for k in range(terms)])
        scatter = np.empty((guesses, terms, terms))
        for j, k in zip(*np.triu_indices(terms), strict=True):
            products = counts(int(1 << j ^ 1 << k)) @ (self._terms[j] * self._terms[k])
            scatter[:, j, k] = scatter[:, k, j] = products - totals[j] * totals[k] / self._count
        return totals, scatter

    def _products_with_text(self) -> Floats:
        """Each term's product with the text's basis, shaped (terms, guesses, columns)."""
        terms, kinds, guesses = self._terms.shape
        products = np.empty((terms, guesses, self._text.shape[1]), np.float32)
        sums = np.zeros((self._sign_count, kinds, self._text.shape[1]), np.float32)
        _add_by_kind(sums, self._text[self._text_rows], self._kinds, self._flips)
        return np.matmul(self._terms.transpose(0, 2, 1), sums, out=products)

    def _whiten(self, scatter: NDArray[np.float64]) -> Floats:
        """What whitens the regressors, shaped (guesses, K, K)."""
        if self._regressors == 1:
            scatter = scatter.sum(axis=(1, 2), keepdims=True)
        ridge = 100 * _RIDGE * self._count * np.eye(self._regressors)
        return np.linalg.inv(np.linalg.cholesky(scatter + ridge)).astype(np.float32)


@kernel
def _add_by_kind(sums: Floats, block: Floats, kinds: NDArray[np.intp], flips: Bytes) -> None:
    """sums[k, kinds[i]] gains block[i], or loses it if bit k of flips[i] is set."""
    for bit in range(len(sums)):
        for row in range(len(block)):
            total, trace = sums[bit, kinds[row]], block[row]
            sign = np.float32(-1 if flips[row] >> bit & 1 else 1)
            for sample in range(len(trace)):
                total[sample] += sign * trace[sample]


def _slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))
