"""Key ranking, compiled. Guess 0 is the key; ranks are 1-based and ties share their mean rank."""

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.leakage import GUESSES
from study.sca.metrics.scores import RECOVERED_BELOW
from study.training.kernels.compiled import kernel


@kernel
def guess_scores(class_scores: NDArray[np.float32], hypotheses: Bytes) -> NDArray[np.float32]:
    """Scores per (trace, guess), from scores per (trace, class) and labels per (trace, guess)."""
    scores = np.empty(hypotheses.shape, np.float32)
    for trace in range(len(hypotheses)):
        for guess in range(GUESSES):
            scores[trace, guess] = class_scores[trace, hypotheses[trace, guess]]
    return scores


@kernel
def key_rank(totals: NDArray[np.float64]) -> float:
    """1 + guesses that beat the key + half of those that tie with it.

    >>> key_rank(np.zeros(256))
    128.5
    """
    return _rank(int((totals < totals[0]).sum() + (totals <= totals[0]).sum()))


@kernel
def _rank(beaten_halves: int) -> float:
    """Counted up from last place, so that a NaN never helps the key."""
    return GUESSES + 0.5 - beaten_halves / 2


@kernel
def run_attacks(
    scores: NDArray[np.float32], draws: NDArray[np.int32]
) -> tuple[NDArray[np.float64], float]:
    """Guessing entropy after each trace, and the share of attacks ending with the key alone first.

    `scores` is (traces, 256). Each row of `draws` lists the traces of one attack, in order.
    """
    (attacks, length), guesses = draws.shape, scores.shape[1]
    rank_sums = np.zeros(length)
    successes = 0
    for attack in range(attacks):
        totals = np.zeros(guesses)
        for step in range(length):
            trace = draws[attack, step]
            key = totals[0] + scores[trace, 0]
            # One fused loop, which the compiler vectorises.
            below = not_above = 0
            for guess in range(guesses):
                total = totals[guess] + scores[trace, guess]
                totals[guess] = total
                below += total < key
                not_above += total <= key
            rank_sums[step] += _rank(below + not_above)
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
