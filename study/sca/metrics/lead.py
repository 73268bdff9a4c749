"""How far the key leads the wrong guesses, on a scale on which luck is bounded."""

import math

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.leakage import GUESSES
from study.sca.metrics.ranking import guess_scores


def key_lead(log_probs: NDArray[np.float32], hypotheses: Bytes, keyed_bytes: Bytes) -> float:
    """The z for which a lead this large has a chance of at most exp(−z² / 2) without leakage.

    The null is that the key is a guess like any other: the traces that share an S-box input are
    scored under a guess drawn at random for that input. Traces are grouped because they are not
    independent: leakage of the plaintext, which needs no key, moves a whole group together.
    Each class's mean output is subtracted first, so that no prior counts as evidence, and both
    scores have the same lead. For small leads, z is the key's total in standard deviations.

    Shapes: (traces, classes), (traces, 256) and (traces,).
    """
    means = log_probs.mean(axis=0, dtype=np.float64)
    return bounded_lead(group_totals(log_probs, means, hypotheses, keyed_bytes))


def group_totals(
    log_probs: NDArray[np.float32],
    class_means: NDArray[np.floating],
    hypotheses: Bytes,
    keyed_bytes: Bytes,
) -> NDArray[np.float64]:
    """Shaped (S-box inputs, guesses): each guess's total score, less the mean of all guesses."""
    totals, means = np.zeros((GUESSES, GUESSES)), class_means.astype(np.float32)
    for value in np.unique(keyed_bytes):
        rows = keyed_bytes == value
        scores = guess_scores(log_probs[rows] - means, hypotheses[rows])
        totals[value] = scores.sum(axis=0, dtype=np.float64)
    totals -= totals.mean(axis=1, keepdims=True)
    return totals


def bounded_lead(totals: NDArray[np.float64]) -> float:
    """The z of `key_lead`, from `group_totals`."""
    totals = totals[totals.any(axis=1)]
    if not len(totals) or (spread := math.sqrt(totals.var(axis=1).sum())) == 0:
        return 0.0
    totals /= spread
    lead = float(totals[:, 0].sum())
    return lead if lead <= 0 else math.sqrt(2 * _chernoff_exponent(totals, lead))


def _chernoff_exponent(totals: NDArray[np.float64], lead: float) -> float:
    """The maximum over t of t·lead − Σ log mean exp(t·totals). Any t gives a valid bound."""
    peaks = totals.max(axis=1)
    below_peak = totals - peaks[:, None]
    low, high, best = 1e-3, 1e4, 0.0
    for _ in range(16):
        tilt = math.sqrt(low * high)
        weights = np.exp(tilt * below_peak)
        sums = weights.sum(axis=1)
        best = max(best, tilt * (lead - peaks.sum()) - np.log(sums / GUESSES).sum())
        tilted_mean = ((weights * totals).sum(axis=1) / sums).sum()
        low, high = (tilt, high) if tilted_mean < lead else (low, tilt)
    return float(best)
