"""Perceived information: how much a model tells about the label, key recovered or not."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes


class Information(NamedTuple):
    bits: float
    beta: float
    """Times the model's log-likelihoods, it makes them as sure as they deserve to be."""


def perceived_information(
    log_probs: NDArray[np.float32], labels: Bytes, log_prior: NDArray[np.float32]
) -> Information:
    """Bits per trace that the model gains over the prior, after temperature scaling.

    With q(y | trace) ∝ prior(y) × (p(y | trace) / prior(y))^β, this is the largest mean of
    log2(q / prior) at the true labels. Scaling the likelihood leaves the key ranking as it is, so
    an overconfident model is not marked down for what costs it nothing. If the best β is negative
    the model misleads, and the gain is returned negated.

    Shapes: (traces, classes), (traces,) and (classes,).

    >>> certain = np.log(np.array([[0.99, 0.01], [0.01, 0.99]], np.float32))
    >>> even = np.log(np.array([0.5, 0.5], np.float32))
    >>> round(perceived_information(certain, np.array([0, 1], np.uint8), even).bits, 2)
    1.0
    """
    ratios = log_probs - log_prior
    ratios -= ratios.mean(axis=1, keepdims=True)
    at_labels = float(ratios[np.arange(len(labels)), labels].mean(dtype=np.float64))

    weights = np.empty_like(ratios)

    def gain_and_newton_step(beta: float) -> tuple[float, float]:
        np.add(np.multiply(ratios, np.float32(beta), out=weights), log_prior, out=weights)
        peaks = weights.max(axis=1, keepdims=True)
        np.exp(np.subtract(weights, peaks, out=weights), out=weights)
        sums = weights.sum(axis=1, dtype=np.float64)
        means = np.einsum("ij,ij->i", weights, ratios) / sums
        variances = np.einsum("ij,ij,ij->i", weights, ratios, ratios) / sums - means**2
        gain = beta * at_labels - float((np.log(sums) + peaks[:, 0]).mean())
        curvature = float(variances.mean())
        return gain, (at_labels - float(means.mean())) / curvature if curvature > 0 else 0.0

    beta = 0.0
    rounding, step = gain_and_newton_step(beta)
    best = rounding
    for _ in range(20):
        if abs(step) <= 0.01 * abs(beta):
            break
        gain, next_step = gain_and_newton_step(beta + step)
        if gain > best:
            beta, best, step = beta + step, gain, next_step
        else:
            step /= 2
    return Information(math.copysign((best - rounding) / math.log(2), beta), beta)


def separation(
    log_probs: NDArray[np.float32], labels: Bytes, log_prior: NDArray[np.float32]
) -> float:
    """How far one trace moves the key ahead of a wrong guess, in standard deviations.

    Under weak leakage it orders models as `perceived_information` does, at a tenth of the cost.
    """
    centred, prior = log_probs - log_probs.mean(axis=0), np.exp(log_prior)
    expected = centred @ prior
    variance = float((np.square(centred) @ prior - expected**2).mean())
    gain = float((centred[np.arange(len(labels)), labels] - expected).mean())
    return gain / math.sqrt(variance) if variance > 0 else 0.0
