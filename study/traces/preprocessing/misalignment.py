"""Whether traces are out of step, judged without labels.

Any traces look more alike after alignment, even noise, and hum above all. So the gain in likeness
is compared with that of surrogates: random mixtures of the same traces, which have their mean and
covariance but hold no pattern that has moved. The gain must also remain in whitened traces, as that
of a program's broad spectrum does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from study.traces.options import Align
from study.traces.preprocessing.alignment import (
    LONGEST_REFERENCE,
    Alignment,
    Match,
    correlation_length,
    likeness,
    mean_where,
    standardised,
    unmoved,
)
from study.traces.preprocessing.filtering import mirrored_spectrum
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.resemblance import correlations
from study.traces.preprocessing.shifting import Shift, common_pattern, stay_in_place
from study.traces.preprocessing.step import Rows
from study.traces.preprocessing.warping import Warp

FEWEST_SAMPLES = 32
FEWEST_TRACES = 8

_STANDARD_ERRORS = 5
_LEAST_GAIN = 0.02
"""In `likeness`, where a gain of g divides what the pattern leaves unexplained by exp(g)."""
_POSSIBLE_GAIN = np.log(1.5)
_LARGE_GAIN = np.log(2)
_PATTERN_SHARE = 0.1
"""Of a trace's variance, in the mean of all. Hum of random phase leaves none there."""
_FEWEST_DIMENSIONS = 3
"""The gain × the samples of whitened traces, in which a tone is worth less than 1."""
_BEYOND_DOUBT = 80
"""The same, far above the 10 to 20 that the best of all lags gains by chance."""
_DEEPEST = 1e-3
"""Whitening lifts no frequency from below this share of the mean power."""
_WARP_GAIN = 0.05
"""What warping must add to shifting."""
_RELATED = 0.45
_ARRIVED = np.log(5)
"""The `likeness` of a correlation of 0.9."""
_SEGMENTS = {48: 6, 384: 3}
"""How many stretches of each length are searched for delays inside the traces."""
_SEGMENT_TRACES = 200
_SMOOTH = 6


class _Shifted(NamedTuple):
    """What whole-trace shifts make of some standardised traces."""

    step: Shift
    evidence: Evidence | None


def alignments(
    profiling: Rows, attack: Rows | None, asked: Align | None, anchor: int
) -> list[Proposal]:
    """The shift, the warp, both or neither. `anchor` is the middle of the user's windows."""
    is_forced = asked in (Align.SHIFT, Align.WARP)
    too_small = len(profiling) < FEWEST_TRACES or profiling.shape[1] < FEWEST_SAMPLES
    if asked is Align.OFF or (too_small and not is_forced):
        return []
    stretch = _liveliest(profiling)
    scores = standardised(profiling[:, stretch])
    others = None if attack is None else standardised(attack[:, stretch])
    shift, evidence = _shifted(scores, stretch.start, is_forced)
    if others is not None:
        theirs = Shift.onto(shift.pattern, others)
        if evidence is not Evidence.NEEDED and _attack_is_out_of_step(scores, others, theirs):
            evidence = Evidence.NEEDED
        if evidence or is_forced:
            shift = replace(
                shift, low=min(shift.low, theirs.low), high=max(shift.high, theirs.high)
            )
    if asked is Align.SHIFT:
        return [Proposal(shift, Evidence.FORCED)]
    found = [Proposal(shift, evidence)] if evidence else []
    groups = [scores] if others is None else [scores, others]
    inside = [_delays_inside(each, shift if evidence else None) for each in groups]
    if not (is_forced or any(inside)):
        return found
    warp = Warp.after(shift, scores, int(np.clip(anchor - stretch.start, 0, scores.shape[1] - 1)))
    warp = warp if others is None else warp.widened(others)
    if is_forced:
        return [Proposal(warp, Evidence.FORCED)]
    gains = [_likeness(warp, each) - _likeness(shift, each) for each in groups]
    reasons = [
        why
        for why, gain, each in zip(inside, gains, groups, strict=True)
        if why and _is_real(gain, _WARP_GAIN) and (each is scores or _arrive(warp, each, scores))
    ]
    return [*found, Proposal(warp, max(*reasons, evidence or Evidence.CLEAR))] if reasons else found


def _liveliest(traces: Rows) -> slice:
    """All samples or, of long traces, the stretch that varies most."""
    if traces.shape[1] <= LONGEST_REFERENCE:
        return slice(0, traces.shape[1])
    energy = np.cumsum(np.square(standardised(traces[:FEWEST_TRACES])).sum(axis=0), dtype=float)
    start = int((energy[LONGEST_REFERENCE:] - energy[:-LONGEST_REFERENCE]).argmax())
    return slice(start, start + LONGEST_REFERENCE)


def _shifted(scores: Rows, start: int = 0, is_forced: bool = False) -> _Shifted:
    mean = scores.mean(axis=0)
    if len(scores) < FEWEST_TRACES or stay_in_place(scores):
        return _Shifted(Shift.onto(mean, scores, start), None)
    shift = Shift.onto(common_pattern(scores), scores, start)
    evidence = _evidence(shift, scores)
    return _Shifted(shift if evidence or is_forced else Shift.onto(mean, scores, start), evidence)


def _evidence(shift: Shift, scores: Rows) -> Evidence | None:
    match = shift.match(scores)
    if not _is_real(whole_gain := _gain(scores, match), _LEAST_GAIN):
        return None
    calm = _without_spikes(scores)
    gain, broad_gain = _gain(calm, match), _gain(_whitened(calm), match)
    is_broad = broad_gain.mean() > 0
    if is_broad and _is_beyond_chance(scores, gain, broad_gain):
        return Evidence.NEEDED
    # Small shifts of a smooth pattern are linear, so mixtures of them are shifts too.
    has_pattern = np.square(scores.mean(axis=0)).mean() > _PATTERN_SHARE
    if is_broad and has_pattern and gain.mean() > _LARGE_GAIN:
        return Evidence.CLEAR
    is_possible = (is_broad or has_pattern) and whole_gain.mean() > _POSSIBLE_GAIN
    return Evidence.POSSIBLE if is_possible else None


def _is_beyond_chance(scores: Rows, gain: Rows, broad_gain: Rows) -> bool:
    """Whether the traces gain more than mixtures of them, and than their samples dealt anew."""
    samples, rng = scores.shape[1], np.random.default_rng(0)
    # Among few traces, each finds much of itself in the mean.
    if _is_real(broad_gain, max(_BEYOND_DOUBT / samples, _LARGE_GAIN / 2) + 4 / len(scores)):
        return True
    if not _is_real(gain, _LEAST_GAIN):
        return False
    mean, mixing = scores.mean(axis=0), rng.standard_normal((len(scores),) * 2, np.float32)
    mixed = mean + mixing @ (scores - mean) / np.sqrt(len(scores))
    for surrogates in map(standardised, (mixed, rng.permuted(scores, axis=0))):
        match = Shift.onto(common_pattern(surrogates), surrogates).match(surrogates)
        calm = _without_spikes(surrogates)
        if not _is_real(gain - _gain(calm, match), _LEAST_GAIN):
            return False
        if not _is_real(broad_gain - _gain(_whitened(calm), match), _FEWEST_DIMENSIONS / samples):
            return False
    return True


def _without_spikes(scores: Rows) -> Rows:
    """One glitch per trace can be put in step too, wherever it is."""
    low, high = np.percentile(scores, [3, 97], axis=1, keepdims=True)
    return standardised(scores.clip(low, high))


def _attack_is_out_of_step(scores: Rows, others: Rows, theirs: Shift) -> bool:
    """Whether the attack traces gain more from the profiling traces' pattern than those do.

    Shifts must also be reliable: where they are mostly chance, only a whole group can be moved.
    """
    if min(len(scores), len(others)) < 2:
        return False
    gain = _likeness(theirs, others) - likeness(others, unmoved(others), theirs.pattern)
    if not _is_real(gain, _LEAST_GAIN) or not _arrive(theirs, others, scores):
        return False
    # As the attack traces are, half of the profiling traces are strangers to the pattern.
    half, strangers = scores[::2], scores[1::2]
    own = Shift.onto(half.mean(axis=0), strangers)
    own_gain = _likeness(own, strangers) - likeness(strangers, unmoved(strangers), own.pattern)
    if not _is_real(gain - own_gain.mean(), _LEAST_GAIN):
        return False
    by_chance, lags = own.match(strangers).lags, theirs.match(others).lags
    is_reliable = (by_chance == 0).mean() > 0.9 or lags.std() > 3 * by_chance.std()
    return bool(is_reliable or _shifted(others).evidence is Evidence.NEEDED)


def _arrive(step: Alignment, others: Rows, scores: Rows) -> bool:
    """Whether the attack traces end up on the pattern. Any other pattern fits a little, somewhere.

    Noisier traces stay less like it than the profiling traces are, but their mean does not.
    """
    # A mean that is not blurred shows their own pattern, even where single traces hardly do.
    own = others.mean(axis=0)
    is_sharp = np.square(own).mean() - 2 / len(others) > np.square(step.pattern).mean() / 2
    if is_sharp and correlations(own[None], step.pattern)[1].max() < _RELATED:
        return False
    match = step.match(others)
    if likeness(others, match, step.pattern).mean() > _likeness(step, scores).mean() / 2:
        return True
    mean = standardised(mean_where(*match.moved(others))[None])
    return bool(likeness(mean, unmoved(mean), step.pattern)[0] > _ARRIVED)


def _delays_inside(scores: Rows, shift: Shift | None) -> Evidence | None:
    """The evidence that some stretch is out of step even after `shift`."""
    scores, samples = scores[:: 1 + len(scores) // (_SEGMENT_TRACES + 50)], scores.shape[1]
    if shift:
        scores = replace(shift, start=0).changed(scores)
    # Oversampled traces need longer stretches to hold as much.
    smoothness = max(1, int(correlation_length(scores - scores.mean(axis=0), 64) / _SMOOTH))
    for length, count in _SEGMENTS.items():
        width = length * smoothness
        places = min(count, -(-samples // width)) if samples >= 1.5 * width else 0
        for start in np.linspace(0, samples - width, places).astype(int):
            evidence = _shifted(standardised(scores[:, start : start + width])).evidence
            if evidence and evidence >= Evidence.CLEAR:
                return evidence
    return None


def _likeness(step: Alignment, scores: Rows) -> Rows:
    return likeness(scores, step.match(scores), step.pattern)


def _gain(scores: Rows, match: Match) -> Rows:
    """How much more each trace is like the mean of all after this match than before."""
    after = likeness(scores, match, mean_where(*match.moved(scores)))
    return np.asarray(after - likeness(scores, unmoved(scores), scores.mean(axis=0)))


def _whitened(scores: Rows) -> Rows:
    """With equal power at all frequencies, so that hum and wander count for little."""
    spectra = mirrored_spectrum(scores)
    power = np.square(abs(spectra)).mean(axis=0)
    flat = spectra / np.sqrt(power + _DEEPEST * power.mean() + 1e-20)
    return standardised(np.fft.irfft(flat)[:, : scores.shape[1]])


def _is_real(gains: Rows, least: float) -> bool:
    return bool(gains.mean() > max(least, _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))))
