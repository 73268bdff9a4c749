"""A frequency filter without phase shift, which is exact up to the ends of a trace."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.options import NYQUIST, Band
from study.traces.preprocessing.step import Rows, TraceChange

_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Filter(TraceChange):
    """Takes from each trace its least-squares fit by some bands and tones, in cycles per sample.

    A band is removed from the spectrum of the trace followed by its mirror image, which has no
    jump at its ends. A tone is a sine of any phase, so it goes wholly even if the trace holds no
    whole number of its periods.
    """

    name = "filter"
    samples: int
    bands: list[list[float]]
    tones: list[float]
    trend: bool = False
    """Whether slope and bend go too. Wander leaves those, since they reach far up the spectrum."""

    @classmethod
    def keeping(cls, band: Band, samples: int) -> "Filter":
        outside = [[0.0, band[0]], [band[1], NYQUIST]]
        step = cls(samples, [each for each in outside if each[0] < each[1]], [])
        if not step.is_kept[1:-1].any():
            raise InputError(
                f"--filter {band[0]:g}:{band[1]:g} keeps nothing of {samples:,} samples, whose"
                f" frequencies lie {NYQUIST / samples:.2g} apart. Widen it."
            )
        return step

    @cached_property
    def is_kept(self) -> NDArray[np.bool_]:
        """Per frequency of `mirrored_spectrum`."""
        frequencies = np.fft.rfftfreq(2 * self.samples)
        is_kept = np.ones(len(frequencies), bool)
        for low, high in self.bands:
            is_kept &= ((frequencies <= low) & (low > 0)) | (frequencies >= high)
        return is_kept

    @cached_property
    def _shapes(self) -> Rows:
        """Orthonormal rows that span what the bands leave of the tones and the trend."""
        shapes = [wave for tone in self.tones for wave in sine_and_cosine(tone, self.samples)]
        if self.trend:
            shapes += [np.linspace(-1, 1, self.samples) ** power for power in (1, 2)]
        if not shapes:
            return np.zeros((0, self.samples))
        # Without their means, tones take nothing of a trace's offset.
        centred = shapes - np.mean(shapes, axis=1, keepdims=True)
        _, sizes, rows = np.linalg.svd(self._without_bands(centred), full_matrices=False)
        return rows[sizes > _NEGLIGIBLE]

    def changed(self, traces: Rows) -> Rows:
        kept = self._without_bands(traces.astype(np.float64))
        return np.asarray(kept - kept @ self._shapes.T @ self._shapes)

    def _without_bands(self, traces: Rows) -> Rows:
        if not self.bands:
            return traces
        return np.fft.irfft(mirrored_spectrum(traces) * self.is_kept)[:, : self.samples]

    def describe(self) -> str:
        parts = [f"{tone:.3g}" for tone in self.tones]
        parts += [f"{low:.3g} to {high:.3g}" for low, high in self.bands]
        return f"filtered (without {', '.join(parts) or 'any'} cycles per sample)"


def mirrored_spectrum(traces: Rows) -> Rows:
    """Up to a phase, the discrete cosine transform. Entry k is at k / (2 × samples) cycles."""
    return np.fft.rfft(np.concatenate([traces, traces[..., ::-1]], axis=-1))


def sine_and_cosine(frequency: float, samples: int) -> Rows:
    angles = 2 * np.pi * frequency * np.arange(samples)
    return np.array([np.sin(angles), np.cos(angles)])
