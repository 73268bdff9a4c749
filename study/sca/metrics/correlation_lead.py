"""The lead of a guess that was found by correlation, with no profiling and no control."""

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from study.sca.metrics.correlation_text import leaking_basis, residual, text_basis
from study.sca.metrics.lead import bounded_lead

Predictions = Callable[[NDArray[np.int64]], NDArray[np.floating]]
"""The modelled leakage of these traces under each guess, shaped (traces, guesses)."""

OVERDISPERSED_FROM = 1.5
"""A mean z² of the wrong guesses that luck does not give."""

_TESTS = 3
"""The grouped test for either sign, and the rank test, whose bound covers both."""
_FEWEST_INPUTS = 8
_FEWEST_TO_REGRESS = 128
"""On fewer inputs, the regression would take a notable part of a real leak with it."""
_FEWEST_MEANS = 32
_MOSTLY_QUADRATIC = 0.9
"""Weights and distances of text bits can fit labels that owe this share to pairs of bits."""


def correlation_lead(
    sample: NDArray[np.floating],
    predictions: Predictions,
    inputs: NDArray[np.integer],
    tries: float,
) -> float:
    """Guess 0's lead, as a z whose chance without leakage of the key is at most exp(−z² / 2).

    `sample` holds one sample of each trace, and `inputs` its S-box input: both shaped (traces,).
    The sample was the best of `tries`, so the better of two tests gives

        z² = max(grouped², ranked²) − 2 ln(3 × tries)

    From 32 to 127 inputs, if they repeat or the text leaks, `_means_square` is a further test, and
    the 3 is a 4. That choice does not depend on the S-box, so it is no try.

    All take the null of `key_lead`: whatever the traces owe to the texts and to time, the S-box
    assigns its outputs to the inputs as if at random. So each counts an input once.
    """
    _, first, groups = np.unique(inputs, return_index=True, return_inverse=True)
    if len(first) < _FEWEST_INPUTS or np.ptp(sample) == 0:
        return 0.0
    if len(first) >= _FEWEST_TO_REGRESS:
        sample = _without_linear_part(sample, inputs)
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    squares = [_grouped_square(sample, predictions, members)]
    squares.append(_ranked_square(sample[first], predictions(first)))
    tests = _TESTS
    if _FEWEST_MEANS <= len(first) < _FEWEST_TO_REGRESS and (
        len(sample) >= 2 * len(first) or leaking_basis(sample, inputs).size
    ):
        means = np.array([sample[rows].mean(dtype=np.float64) for rows in members])
        predicted = np.array([predictions(rows).mean(axis=0, dtype=np.float64) for rows in members])
        squares.append(_means_square(means, predicted, inputs[first]))
        tests += 1
    return math.sqrt(max(max(squares) - 2 * math.log(tests * tries), 0))


def _without_linear_part(
    sample: NDArray[np.floating], inputs: NDArray[np.integer]
) -> NDArray[np.float64]:
    """The residual of a regression on the input's bits, which is where leakage of the text lies.

    A real S-box is a little linear, and the same under every key, so that part is no luck.
    """
    bits = np.c_[np.ones(len(inputs)), (inputs[:, None] >> np.arange(8)) & 1]
    weights = np.linalg.lstsq(bits.T @ bits, bits.T @ sample)[0]
    return np.asarray(sample - bits @ weights)


def _grouped_square(
    sample: NDArray[np.floating], predictions: Predictions, members: list[NDArray[np.intp]]
) -> float:
    """z² by `bounded_lead`, of T[v, g] = ± Σ (x[i] − mean x) h[i, g] over the traces of input v."""
    centred = sample - sample.mean(dtype=np.float64)
    totals = np.array([centred[rows] @ predictions(rows) for rows in members], np.float64)
    totals -= totals.mean(axis=1, keepdims=True)
    by_guess, variance = totals.sum(axis=0), totals.var(axis=1).sum()
    if variance == 0:
        return 0.0
    lead = bounded_lead(totals * np.sign(by_guess[0]))
    return lead**2 / _overdispersion(by_guess[1:] ** 2 / variance)


def _ranked_square(sample: NDArray[np.floating], predictions: NDArray[np.floating]) -> float:
    """z² from one trace of each of n inputs. It is the stronger test of a few clean traces.

    The sample is replaced by the normal scores of its ranks, so that no outlier counts. For a
    normal sample, Student's distribution of r obeys P(|r| ≥ c) ≤ (1 − c²)^(n/2 − 1):

        z² = −(n − 2) ln(1 − r²)
    """
    count = len(sample)
    # Ties fall at random: in the order of the inputs, they would follow the text.
    order = np.lexsort((np.random.default_rng(0).random(count), sample))
    centred = predictions[order] - predictions.mean(axis=0, dtype=np.float64)
    squares = (_normal_scores(count) @ centred) ** 2 / np.maximum((centred**2).sum(axis=0), 1e-12)
    evidence = -(count - 2) * math.log(max(1 - squares[0], 1e-3))
    return evidence / _overdispersion((count - 1) * squares[1:])


def _means_square(
    means: NDArray[np.float64], predictions: NDArray[np.float64], inputs: NDArray[np.integer]
) -> float:
    """z² from the mean sample of each of m inputs, less the part that is linear in their q bits.

    Many traces make the means exact, and a near-perfect fit is then strong evidence, even on the
    64 inputs of DES. It is the lesser of two values of −(m − q − 2) ln(1 − r²):

    - that of the means' normal scores, so that a few odd inputs cannot make the fit;
    - that of the means themselves over the wrong guesses' mean z², since structure that the text
      shares with the labels leaves fewer independent inputs than m.
    """
    basis = text_basis(inputs)
    freedom, left = len(means) - basis.shape[1] - 2, residual(means, basis)
    labels, beyond_pairs = residual(predictions, basis), text_basis(inputs, has_pairs=True)
    own, rest = (np.square(residual(predictions[:, 0], b)).sum() for b in (basis, beyond_pairs))
    can_tell = len(means) - beyond_pairs.shape[1] > _FEWEST_INPUTS
    if not can_tell or rest <= (1 - _MOSTLY_QUADRATIC) * own + 1e-9:
        return 0.0
    if left @ left <= 1e-10 * (means @ means):  # only rounding is left
        return 0.0
    labels /= np.maximum(np.linalg.norm(labels, axis=0), 1e-6)
    scores = residual(_normal_scores(len(left))[left.argsort().argsort()], basis)
    plain, ranked = ((each @ labels) ** 2 / (each @ each) for each in (left, scores))
    of_plain, of_ranks = (-freedom * math.log(max(1 - r[0], 1e-3)) for r in (plain, ranked))
    return float(min(of_ranks, of_plain / _overdispersion((freedom + 1) * plain[1:])))


def _overdispersion(wrong_squares: NDArray[np.float64]) -> float:
    """By how much a z² overstates, from those of the wrong guesses, which should average 1.

    They are larger if the labels are partly linear in the key, as a user's own may be. Text leakage
    then favours the same guesses at every input, and the inputs are not independent witnesses.
    """
    mean = float(wrong_squares.mean())
    return mean if mean > OVERDISPERSED_FROM else 1.0


@lru_cache(maxsize=64)
def _normal_scores(count: int) -> NDArray[np.float64]:
    """The expected values of a sorted normal sample, after Blom, scaled to a length of 1."""
    shares = (np.arange(count) + 0.625) / (count + 0.25)
    scores = np.array([NormalDist().inv_cdf(share) for share in shares])
    return np.asarray(scores / np.linalg.norm(scores))
