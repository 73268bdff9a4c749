"""Finds hum, a wandering baseline and bands of noise, without labels.

Interference stands far above the rest of the noise, makes up much of it, and lies where the
program's own pattern does not. The last tells it from the device's data-dependent signal.
"""

import numpy as np

from study.traces.options import NYQUIST
from study.traces.preprocessing.filtering import Filter, mirrored_spectrum, sine_and_cosine
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.packing import rounded
from study.traces.preprocessing.step import Rows

FEWEST_SAMPLES = 32

_LEAST_SHARE = 1 / 3
"""Of the noise's variance, for all that a filter removes."""
_LEAST_PART = 0.03
"""The same, for each tone and band."""
_MOST_TONES = 8
_MOST_BANDS = 4
_FEWEST_PERIODS = 5
"""A slower tone counts as wander."""
_TONE_HEIGHT = 8
"""A tone's power over that of the frequencies nearby."""
_BAND_HEIGHT = 5
"""A band's power over the floor of the spectrum."""
_NARROW = 0.2
"""A filter that takes at most this share of the frequencies can cost a leak little."""
_SPECTRUM_VALUES = 1_000_000


def interference(traces: Rows, with_bands: bool = True) -> Proposal | None:
    samples = traces.shape[1]
    if samples < FEWEST_SAMPLES or len(traces) < 8:
        return None
    centred = traces - traces.mean(axis=1, keepdims=True, dtype=np.float64)
    pattern = centred.mean(axis=0)
    noise = (centred - pattern)[:: min(1 + traces.size // _SPECTRUM_VALUES, len(traces) // 8)]
    if not (variance := np.square(noise).mean()):
        return None
    tones: list[float] = []
    left = noise
    while len(tones) < _MOST_TONES and (tone := _strongest_tone(left, pattern)):
        tones.append(tone)
        left = Filter(samples, [], tones).changed(noise)
    bands = _noisy_bands(left, pattern) if with_bands else []
    step = Filter(samples, bands, sorted(tones), trend=bool(bands) and bands[0][0] == 0)
    if (
        not (bands or tones)
        or np.square(step.changed(noise)).mean() > (1 - _LEAST_SHARE) * variance
    ):
        return None
    is_narrow = 1 - step.is_kept.mean() <= _NARROW
    # Oversampled traces hold everything in a narrow band, as their pattern shows.
    is_pattern = pattern.var() > 10 * variance / len(traces)
    spares_pattern = not is_pattern or step.changed(pattern[None]).var() > pattern.var() / 10
    return Proposal(step, Evidence.CLEAR if is_narrow and spares_pattern else Evidence.POSSIBLE)


def _strongest_tone(noise: Rows, pattern: Rows) -> float | None:
    samples = len(pattern)
    taper = np.hanning(samples)
    power = np.square(abs(np.fft.rfft(noise * taper))).mean(axis=0)
    own = np.square(abs(np.fft.rfft(pattern * taper)))
    foreign = np.where(power > own / 4, power, 0)
    foreign[:_FEWEST_PERIODS] = 0
    peak = int(foreign.argmax())
    distances = abs(np.arange(len(power)) - peak)
    sides = power[max(peak - 8, 0) : max(peak - 2, 0)], power[peak + 3 : peak + 9]
    nearby = max(np.median(side) for side in sides if len(side))
    is_peak = power[peak] >= power[distances <= 2].max()
    is_large = power[distances <= 2].sum() > _LEAST_PART * power.sum()
    if not (is_peak and is_large and foreign[peak] > _TONE_HEIGHT * nearby):
        return None
    frequency, reach = peak / samples, 0.5 / samples
    for _ in range(12):
        tried = np.minimum([frequency - reach, frequency, frequency + reach], NYQUIST)
        frequency = max(tried, key=lambda each: _energy_at(each, noise))
        reach /= 2
    return round(float(frequency), 10)


def _energy_at(frequency: float, noise: Rows) -> float:
    """What a least-squares sine of this frequency takes from the traces."""
    waves = sine_and_cosine(frequency, noise.shape[1])
    waves -= waves.mean(axis=1, keepdims=True)
    products = noise @ waves.T
    return float(np.vdot(products @ np.linalg.pinv(waves @ waves.T, 1e-9), products))


def _noisy_bands(noise: Rows, pattern: Rows) -> list[list[float]]:
    samples = len(pattern)
    power = np.square(abs(mirrored_spectrum(noise))).mean(axis=0)[1:-1]
    own = np.square(abs(mirrored_spectrum(pattern)))[1:-1]
    width = 1 + 2 * (samples // 1000)
    smooth = np.convolve(np.pad(power, width // 2, "edge"), np.ones(width) / width, "valid")
    is_high = smooth > _BAND_HEIGHT * np.percentile(smooth, 10)
    # Hum that is almost periodic in the trace shows at every other frequency only.
    is_high[1:-1] |= is_high[:-2] & is_high[2:]
    is_high[0] |= is_high[1]
    edges = np.flatnonzero(np.diff(is_high, prepend=False, append=False)).reshape(-1, 2)
    spans = [
        (start, stop)
        for start, stop in edges.tolist()
        if power[start:stop].sum() > max(_LEAST_PART * power.sum(), own[start:stop].sum())
    ]
    largest = sorted(spans, key=lambda span: -power[slice(*span)].sum())[:_MOST_BANDS]
    spacing = NYQUIST / samples
    # Entry i is frequency i + 1. Edges lie between frequencies.
    return [
        [rounded((start + 0.5) * spacing if start else 0), rounded((stop + 0.5) * spacing)]
        for start, stop in sorted(largest)
    ]
