"""How far the key leads the wrong guesses, on a scale on which luck is bounded."""

import math

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.leakage import INPUT_GROUPS
from study.sca.metrics.information import LogProbs
from study.sca.metrics.ranking import guess_scores


def key_lead(log_probs: LogProbs, hypotheses: Bytes, keyed_bytes: Bytes) -> float:
    """The key's lead, as a z: without leakage, one as large has a chance of at most exp(−z² / 2).

    The null is that the key is a guess like any other: the traces that share an S-box input are
    scored under a guess drawn at random for that input. Traces are grouped because they are not
    independent: leakage of the plaintext, which needs no key, moves a whole group together.
    Each class's mean output is subtracted first, so that no prior counts as evidence, and both
    scores have the same lead. `group_totals` and `bounded_lead` give the formulas.

    Shapes: (traces, classes), (traces, guesses) and (traces,). `hypotheses` holds the label under
    each guess, the key first, and `keyed_bytes` the S-box input.
    """
    means = log_probs.mean(axis=0, dtype=np.float64)
    return bounded_lead(group_totals(log_probs, means, hypotheses, keyed_bytes))


def group_totals(
    log_probs: LogProbs, class_means: NDArray[np.floating], hypotheses: Bytes, keyed_bytes: Bytes
) -> NDArray[np.float64]:
    """Each guess's total score per S-box input, less the mean of all guesses.

        T[v, g] = Σ (log_probs[i, y] − class_means[y]),  with y = hypotheses[i, g]

    The sum is over the traces i with input v. Each row is then centred, and is 0 without traces.
    The shape is (`INPUT_GROUPS`, guesses).
    """
    totals, means = np.zeros((INPUT_GROUPS, hypotheses.shape[1])), class_means.astype(np.float32)
    for value in np.unique(keyed_bytes):
        rows = keyed_bytes == value
        scores = guess_scores(log_probs[rows] - means, hypotheses[rows])
        totals[value] = scores.sum(axis=0, dtype=np.float64)
    totals -= totals.mean(axis=1, keepdims=True)
    return totals


def bounded_lead(totals: NDArray[np.float64]) -> float:
    """The z of `key_lead`, from the T of `group_totals`, by a Chernoff bound.

    Scale T so that its rows' variances add up to 1. The key's total is then L = Σ_v T[v, 0]
    standard deviations. If each row v gave a guess drawn at random, then for any t > 0:

        P(total ≥ L) ≤ exp(−E(t)),  E(t) = t·L − Σ_v log mean_g exp(t·T[v, g])

    The result is √(2 max E), or L if L ≤ 0. For small leads it is about L. Unlike a normal
    approximation, the bound holds for heavy-tailed scores too.
    """
    totals = totals[totals.any(axis=1)]
    if not len(totals) or (spread := math.sqrt(totals.var(axis=1).sum())) == 0:
        return 0.0
    totals /= spread
    lead = float(totals[:, 0].sum())
    return lead if lead <= 0 else math.sqrt(2 * _chernoff_exponent(totals, lead))


def _chernoff_exponent(totals: NDArray[np.float64], lead: float) -> float:
    """The maximum of E(t), by bisecting log t on the sign of its slope. Any t gives a bound."""
    peaks = totals.max(axis=1)
    below_peak = totals - peaks[:, None]
    low, high, best = 1e-3, 1e4, 0.0
    for _ in range(16):
        tilt = math.sqrt(low * high)
        weights = np.exp(tilt * below_peak)
        sums = weights.sum(axis=1)
        best = max(best, tilt * (lead - peaks.sum()) - np.log(sums / totals.shape[1]).sum())
        tilted_mean = ((weights * totals).sum(axis=1) / sums).sum()
        low, high = (tilt, high) if tilted_mean < lead else (low, tilt)
    return float(best)
