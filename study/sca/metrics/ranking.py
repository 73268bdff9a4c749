"""Key ranking, compiled. Guess 0 is the key; ranks are 1-based and ties share their mean rank."""

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel
from study.sca.aes import Bytes
from study.sca.leakage import GUESSES
from study.sca.metrics.scores import recovered_below


@kernel
def guess_scores(class_scores: NDArray[np.float32], hypotheses: Bytes) -> NDArray[np.float32]:
    """Each trace's score for each key guess: class_scores[i, hypotheses[i, g]].

    Shapes: (traces, classes) and (traces, guesses), to (traces, guesses).
    """
    scores = np.empty(hypotheses.shape, np.float32)
    for trace in range(len(hypotheses)):
        for guess in range(hypotheses.shape[1]):
            scores[trace, guess] = class_scores[trace, hypotheses[trace, guess]]
    return scores


@kernel
def key_rank(totals: NDArray[np.float64]) -> float:
    """The key's rank among the totals: 1 + the guesses that beat it + half of those that tie.

    >>> key_rank(np.zeros(256))
    128.5
    """
    return _rank(int((totals < totals[0]).sum() + (totals <= totals[0]).sum()), len(totals))


@kernel
def _rank(beaten_halves: int, guesses: int) -> float:
    """The rank of a key that scores 2 per guess it beats, and 1 per tie, itself included.

    It is counted up from last place, so that a NaN never helps the key.
    """
    return guesses + 0.5 - beaten_halves / 2


@kernel
def run_attacks(
    scores: NDArray[np.float32], draws: NDArray[np.int32]
) -> tuple[NDArray[np.float64], float]:
    """The guessing entropy (GE) after each trace, and the success rate (SR) after the last.

    `scores` is shaped (traces, guesses), and `draws` (attacks, length): each row lists the traces
    of one attack, in order. After n traces, a guess's total is the sum of its scores on them, as in
    section 2.4 of Rezaeezade, Perin and Picek, "To Overfit, Or Not to Overfit".

        GE(n) = the mean over attacks of the key's rank after n traces, shaped (length,)
        SR = the share of attacks that end with the key alone in first place

    >>> scores = np.zeros((2, 256), np.float32)
    >>> scores[1, 0] = 1  # only the second trace tells the key from the other guesses
    >>> run_attacks(scores, np.array([[0, 1], [1, 0]], np.int32))
    (array([64.75,  1.  ]), 1.0)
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
            rank_sums[step] += _rank(below + not_above, guesses)
        successes += key_rank(totals) == 1
    return rank_sums / attacks, successes / attacks


def traces_needed(ge_curve: NDArray[np.float64], guesses: int = GUESSES) -> int | None:
    """Traces needed (TN): the least n with GE(m) < 2 for all m ≥ n. None if the last GE is not.

    `ge_curve` holds GE(1), GE(2) and so on. With very few guesses, see `recovered_below`.

    >>> traces_needed(np.array([90, 1.5, 3, 1.9, 1])), traces_needed(np.array([1.0, 2.0]))
    (4, None)
    """
    unrecovered = np.flatnonzero(ge_curve >= recovered_below(guesses))
    needed = int(unrecovered[-1]) + 2 if len(unrecovered) else 1
    return needed if needed <= len(ge_curve) else None
