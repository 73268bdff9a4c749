"""The cheapest path of lags through a trace, by Viterbi's algorithm. Costs are log-likelihoods."""

import numpy as np
from numpy.typing import NDArray

from study.compiled import kernel

Floats = NDArray[np.float32]

_WORST_SAMPLE = np.float32(4.5)
"""3σ. A glitch or a strong leak must not pull the path aside."""
_MISSING_SAMPLE = np.float32(1.25)
"""More than the 0.5 of a sample that matches."""
_SLIP = 4.0
"""A change of lag by one sample, as a wandering clock makes."""
_JUMP = 8.0
_PER_JUMPED_SAMPLE = np.float32(0.1)
_NEVER = np.float32(1e30)


@kernel
def cheapest_paths(
    scores: Floats,
    pattern: Floats,
    weights: Floats,
    low: int,
    high: int,
    run: int,
    stiffness: float,
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Per trace and per `run` samples of the pattern: the lag, and whether the trace lacks them.

    A sample costs weight × (score − pattern)². From one run to the next, the lag stays, slips by
    one, or jumps ahead over a delay in the trace; or the trace waits while the pattern goes on.
    So a path never goes back to an earlier pass of a loop. Changes cost `stiffness` times more.
    """
    count, samples = scores.shape
    width, runs = high - low + 1, (samples + run - 1) // run
    slip, jump = np.float32(_SLIP * stiffness), np.float32(_JUMP * stiffness)
    lags, waits = np.empty((count, runs), np.int32), np.empty((count, runs), np.bool_)
    # A state is a lag's index, plus `width` while the trace waits.
    origins = np.empty((runs, 2 * width), np.int16)
    totals, before = np.empty(2 * width, np.float32), np.empty(2 * width, np.float32)
    for row in range(count):
        for index in range(width):
            totals[index] = totals[width + index] = np.log1p(abs(low + index)) / 2
        for at in range(runs):
            before, totals = totals, before
            _change_lags(before, totals, origins[at], run, slip, jump)
            for sample in range(at * run, min((at + 1) * run, samples)):
                _add_costs(
                    totals[:width], scores[row], sample + low, pattern[sample], weights[sample]
                )
        state = int(totals.argmin())
        for at in range(runs - 1, -1, -1):
            lags[row, at], waits[row, at] = low + state % width, state >= width
            state = origins[at, state]
    return lags, waits


@kernel
def _change_lags(
    before: Floats,
    totals: Floats,
    origins: NDArray[np.int16],
    run: int,
    slip: np.float32,
    jump: np.float32,
) -> None:
    """The cheapest way into each state."""
    width = len(before) // 2
    ahead, ahead_from = _NEVER, 0
    for index in range(width):
        best, origin = before[index], index
        if before[width + index] < ahead:
            ahead, ahead_from = before[width + index], width + index
        if ahead < best:
            best, origin = ahead, ahead_from
        if index > 0 and before[index - 1] + slip < best:
            best, origin = before[index - 1] + slip, index - 1
        if index + 1 < width and before[index + 1] + slip < best:
            best, origin = before[index + 1] + slip, index + 1
        totals[index], origins[index] = best, origin
        if before[index] + jump < ahead:
            ahead, ahead_from = before[index] + jump, index
        ahead += _PER_JUMPED_SAMPLE
    totals[width:] = _NEVER
    waiting = _MISSING_SAMPLE * np.float32(run)
    for index in range(run, width):
        goes_on = before[width + index] < before[index] + jump
        best = before[width + index] if goes_on else before[index] + jump
        totals[width + index - run] = best + waiting
        origins[width + index - run] = width + index if goes_on else index


@kernel
def _add_costs(
    totals: Floats, trace: Floats, first: int, expected: np.float32, weight: np.float32
) -> None:
    """Adds to totals[i] the cost of trace[first + i], or of a missing sample."""
    start = min(max(-first, 0), len(totals))
    stop = max(min(len(trace) - first, len(totals)), start)
    totals[:start] += _MISSING_SAMPLE
    totals[stop:] += _MISSING_SAMPLE
    inside, values = totals[start:stop], trace[first + start : first + stop]
    for index in range(len(inside)):
        error = values[index] - expected
        inside[index] += min(weight * error * error, _WORST_SAMPLE)
