"""Alignment of whole traces, by correlation with a mean that is refined in turn."""

from dataclasses import dataclass

import numpy as np

from study.traces.preprocessing.alignment import Alignment, Match, likeness, mean_where, unmoved
from study.traces.preprocessing.packing import packed, rounded
from study.traces.preprocessing.step import Rows

_FARTHEST = 4096
_UNSEEN_LAG = 8.0
"""What a lag costs, in log-likelihood, that lies outside those that fitting saw."""
_ROUNDS = 10
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Shift(Alignment):
    """Moves each trace by the lag at which it is likeliest to be the reference plus noise.

    For a standardised trace z, a reference r and noise σ², the lag k maximises

        Σ_t  z[t+k]² / 2 − (z[t+k] − r[t])² / (2σ²) − log σ

    over the samples that overlap, so a short overlap is neither favoured nor ruled out.
    """

    name = "shift"
    noise: float

    def match(self, scores: Rows) -> Match:
        return _best_lags(scores, self.pattern, self.noise, (self.low, self.high))

    def describe(self) -> str:
        return f"aligned (shifts of {self.low} to {self.high} samples)"

    @classmethod
    def onto(cls, pattern: Rows, scores: Rows, start: int = 0) -> "Shift":
        """With the lags and the noise that these standardised traces show against `pattern`."""
        match = unmoved(scores)
        for _ in range(2):
            match = _best_lags(scores, pattern, _noise(scores, match, pattern))
        low, high = np.percentile(match.lags, [0.5, 99.5], method="nearest").tolist()
        noise = rounded(_noise(scores, match, pattern))
        return cls(packed(pattern), start, min(low, 0), max(high, 0), noise)


def stay_in_place(scores: Rows) -> bool:
    """Whether no standardised trace would move. One correlation settles it for most captures."""
    pattern, others = scores[::2].mean(axis=0), scores[1::2]
    return not _best_lags(others, pattern, _noise(others, unmoved(others), pattern)).lags.any()


def common_pattern(scores: Rows) -> Rows:
    """The mean of standardised traces once they are in step, placed at their median lag.

    A blurred mean is the better start in heavy noise, and one trace where shifts are wide.
    """
    mean = scores.mean(axis=0)
    typical = scores[np.argsort(scores @ mean)[3 * len(scores) // 4]]
    refined = [_refined(scores, start) for start in (scores[1::2].mean(axis=0), typical)]
    _, match = max(refined, key=lambda each: likeness(scores, each[1], each[0]).mean())
    return mean_where(*Match(match.lags - _middle(match)).moved(scores))


def _refined(scores: Rows, pattern: Rows) -> tuple[Rows, Match]:
    """Each half of the traces is matched to the other's mean, lest a trace find itself in it."""
    noise, lags = 1.0, unmoved(scores).lags
    for turn in range(_ROUNDS):
        half = slice(turn % 2, None, 2)
        match = _best_lags(scores[half], pattern, noise)
        is_settled = turn > 1 and (match.lags == lags[half]).mean() > 0.95
        lags[half] = match.lags
        if is_settled:
            break
        noise = _noise(scores[half], match, pattern)
        lags -= _middle(match)
        pattern = mean_where(*Match(lags[half]).moved(scores[half]))
    return pattern, Match(lags)


def _middle(match: Match) -> int:
    return int(np.percentile(match.lags, 50, method="nearest"))


def _noise(scores: Rows, match: Match, pattern: Rows) -> float:
    moved, is_present = match.moved(scores)
    return float(np.clip(np.square(moved - pattern)[is_present].mean(), _LEAST_NOISE, 1))


def _best_lags(
    scores: Rows, pattern: Rows, noise: float, seen: tuple[int, int] | None = None
) -> Match:
    samples = len(pattern)
    reach = min(3 * samples // 4, _FARTHEST)
    lags = np.arange(-reach, reach + 1, dtype=np.int32)
    size = min(unit << ((samples + reach) // unit).bit_length() for unit in (2, 3, 5))
    spectra = np.fft.rfft(scores, size) * np.fft.rfft(pattern, size).conj()
    products = np.fft.irfft(spectra, size)[:, lags]
    own, others = _overlapping_energy(scores, lags), _overlapping_energy(pattern, -lags)
    fit = (2 * products - others) / noise + own * (1 - 1 / noise)
    fit = (fit - (samples - abs(lags)) * np.log(noise)) / 2
    # Among equal matches, as in a flat trace or a perfect loop, the nearest is the likeliest.
    fit -= np.log1p(abs(lags)) / 2
    if seen:
        fit -= _UNSEEN_LAG * ((lags < seen[0]) | (lags > seen[1]))
    return Match(lags[fit.argmax(axis=1), None])


def _overlapping_energy(values: Rows, lags: Rows) -> Rows:
    """Per lag k, the sum of values[t + k]² over the t and t + k that both lie in the trace."""
    samples = values.shape[-1]
    sums = np.cumulative_sum(np.square(values), axis=-1, dtype=np.float64, include_initial=True)
    return np.asarray(sums[..., samples + lags.clip(None, 0)] - sums[..., lags.clip(0)])
