"""Key ranking, compiled. Guess 0 is the key; ranks are 1-based and ties share their mean rank."""

import numba
import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.scores import GUESSES, RECOVERED_BELOW


@numba.njit(cache=True)
def guess_scores(class_scores: NDArray[np.float32], hypotheses: Bytes) -> NDArray[np.float32]:
    """Scores per (trace, guess), from scores per (trace, class) and labels per (trace, guess)."""
    scores = np.empty(hypotheses.shape, np.float32)
    for trace in range(len(hypotheses)):
        for guess in range(GUESSES):
            scores[trace, guess] = class_scores[trace, hypotheses[trace, guess]]
    return scores


@numba.njit(cache=True)
def key_rank(totals: NDArray[np.float64]) -> float:
    """1 + guesses that beat the key + half of those that tie with it.

    >>> key_rank(np.zeros(256))
    128.5
    """
    key = totals[0]
    halves = 0
    for guess in range(GUESSES):
        # Negated, so that a NaN counts against the key.
        halves += (not totals[guess] <= key) + (not totals[guess] < key)
    return (halves + 1) / 2


@numba.njit(cache=True)
def run_attacks(
    scores: NDArray[np.float32], draws: NDArray[np.int32]
) -> tuple[NDArray[np.float64], float]:
    """Guessing entropy after each trace, and the share of attacks ending with the key alone first.

    `scores` is (traces, 256). Each row of `draws` lists the traces of one attack, in order.
    """
    attacks, length = draws.shape
    rank_sums = np.zeros(length)
    successes = 0
    for attack in range(attacks):
        totals = np.zeros(GUESSES)
        for step in range(length):
            trace = scores[draws[attack, step]]
            for guess in range(GUESSES):
                totals[guess] += trace[guess]
            rank_sums[step] += key_rank(totals)
        successes += key_rank(totals) == 1
    return rank_sums / attacks, successes / attacks


def traces_needed(ge_curve: NDArray[np.float64]) -> int | None:
    """TN: the fewest traces from which the guessing entropy stays below 2.

    >>> traces_needed(np.array([90, 1.5, 3, 1.9, 1])), traces_needed(np.array([1.0, 2.0]))
    (4, None)
    """
    unrecovered = np.flatnonzero(ge_curve >= RECOVERED_BELOW)
    needed = int(unrecovered[-1]) + 2 if len(unrecovered) else 1
    return needed if needed <= len(ge_curve) else None
