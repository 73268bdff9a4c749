"""Perceived information: how much a model tells about the label, key recovered or not."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes

LogProbs = NDArray[np.float32]
"""Natural logarithms: a model's outputs, shaped (traces, classes), or a prior, (classes,)."""


class Information(NamedTuple):
    bits: float
    beta: float
    """The inverse temperature β. Log-likelihoods times β are as sure as they deserve to be."""


def perceived_information(log_probs: LogProbs, labels: Bytes, log_prior: LogProbs) -> Information:
    """Perceived information (PI): the bits per trace that a calibrated model gains over the prior.

        q(y | trace) ∝ prior(y) × (p(y | trace) / prior(y))^β
        PI = max over β of the mean over traces of log2(q(label | trace) / prior(label))

    β is found by Newton's method from 0. This temperature scaling leaves the key ranking as it is,
    so an overconfident model is not marked down for what costs it nothing. If the best β is
    negative the model misleads, and PI is returned negated.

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
    gain_at_zero, step = gain_and_newton_step(beta)
    best = gain_at_zero  # 0 but for rounding
    for _ in range(20):
        if abs(step) <= 0.01 * abs(beta):
            break
        gain, next_step = gain_and_newton_step(beta + step)
        if gain > best:
            beta, best, step = beta + step, gain, next_step
        else:
            step /= 2
    return Information(math.copysign((best - gain_at_zero) / math.log(2), beta), beta)


def separation(log_probs: LogProbs, labels: Bytes, log_prior: LogProbs) -> float:
    """How far one trace moves the key ahead of a wrong guess, in standard deviations.

    Let s(y) be a trace's output for class y, less that class's mean over the traces. A wrong
    guess's label is as if drawn from the prior, so with E and Var taken over the prior:

        separation = mean(s(label) − E[s]) / √mean(Var[s]),  with means over the traces

    Under weak leakage it orders models as `perceived_information` does, at a tenth of the cost.
    The shapes are the same.
    """
    centred, prior = log_probs - log_probs.mean(axis=0), np.exp(log_prior)
    expected = centred @ prior
    variance = float((np.square(centred) @ prior - expected**2).mean())
    gain = float((centred[np.arange(len(labels)), labels] - expected).mean())
    return gain / math.sqrt(variance) if variance > 0 else 0.0
