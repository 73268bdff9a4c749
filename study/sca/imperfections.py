"""What goes wrong in a real capture, done on purpose to any traces."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.simulator import chunk_reader
from study.seeds import stable_seed
from study.traces.source import TraceGroup, TraceSource

_ROWS_FOR_IDLE_NOISE = 256


@dataclass(frozen=True)
class Imperfections:
    """Positions are in samples, and levels in the units of the traces. The default changes nothing.

    The steps apply to the attack traces, as if the set-up had been touched in between.
    """

    jitter: int = 0
    """Each trace moves as a whole by up to so many samples, either way."""
    delays: int = 0
    """The device idles for up to so many samples, at each of `delay_points` places."""
    delay_points: int = 3
    """They cut the trace into equal parts."""
    offset_spread: float = 0.0
    """The standard deviation of each trace's own offset."""
    gain_spread: float = 0.0
    """The standard deviation of the logarithm of each trace's own gain."""
    offset_step: float = 0.0
    gain_step: float = 1.0
    position_step: int = 0
    """The attack traces come so many samples later."""
    hum: float = 0.0
    """The amplitude of a sine whose phase is random in each trace."""
    hum_period: float = 23.0
    slip: int = 0
    """From `slip_from` on, the trace in row r belongs to the texts in row r - `slip`."""
    slip_from: int = 0
    """A row, counted through the profiling traces and on through the attack traces."""
    seed: int = 0

    def apply(self, source: TraceSource) -> TraceSource:
        """Nothing is kept in memory. The traces become float32 if their levels change."""
        if max(self.jitter, self.delays, abs(self.position_step)) >= source.profiling.samples:
            raise InputError(
                f"Traces of {source.profiling.samples} samples are too short to move that far."
            )
        if self._moves or self._changes_levels:
            source = self._disturbed(source)
        return self._slipped(source) if self.slip else source

    @property
    def _moves(self) -> bool:
        return bool(self.jitter or self.delays or self.position_step)

    @property
    def _changes_levels(self) -> bool:
        added = self.offset_spread or self.offset_step or self.hum
        return bool(added or self.gain_spread or self.gain_step != 1)

    def _disturbed(self, source: TraceSource) -> TraceSource:
        # Where a trace has moved away, the device idles: the usual level, with the usual noise.
        first = _rows(source.profiling, slice(_ROWS_FOR_IDLE_NOISE))
        idle = float(first.mean()), float(np.median(first.std(axis=0)))
        without_steps = replace(self, offset_step=0.0, gain_step=1.0, position_step=0)
        groups = []
        for side, group in enumerate(source.groups):
            dtype = np.dtype(np.float32) if self._changes_levels else group.dtype
            chunk = partial((self if side else without_steps)._chunk, group, side, idle, dtype)
            groups.append(replace(group, dtype=dtype, read=chunk_reader(chunk, group.samples)))
        return source.with_groups(groups)

    def _chunk(
        self,
        group: TraceGroup,
        side: int,
        idle: tuple[float, float],
        dtype: np.dtype[Any],
        number: int,
        rows: slice,
    ) -> NDArray[Any]:
        def generator(purpose: str) -> np.random.Generator:
            return np.random.default_rng(stable_seed("flaws", self.seed, side, number, purpose))

        traces = _rows(group, rows)
        per_trace = len(traces), 1
        if self._moves:
            idling = generator("idle").normal(*idle, traces.shape)
            traces = self._moved(traces, idling, generator("moves"))
        if self.hum:
            phase = np.arange(group.samples) / self.hum_period + generator("hum").random(per_trace)
            traces += self.hum * np.sin(2 * np.pi * phase)
        traces *= self.gain_step * generator("gain").lognormal(0, self.gain_spread, per_trace)
        traces += generator("offset").normal(self.offset_step, self.offset_spread, per_trace)
        if dtype.kind in "iu":
            traces = traces.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return traces.astype(dtype)

    def _moved(
        self, traces: NDArray[Any], idling: NDArray[Any], generator: np.random.Generator
    ) -> NDArray[Any]:
        """Puts each part of the traces at its new place in `idling`."""
        count, samples = traces.shape
        draws = generator.random((count, self.delay_points + 1))
        lags = (draws * [2 * self.jitter + 1, *[self.delays + 1] * self.delay_points]).astype(int)
        lags = lags.cumsum(axis=1) - self.jitter + self.position_step
        parts = np.arange(samples) * (self.delay_points + 1) // samples
        places = np.arange(samples) + lags[:, parts]
        is_inside = (places >= 0) & (places < samples)
        idling[is_inside.nonzero()[0], places[is_inside]] = traces[is_inside]
        return idling

    def _slipped(self, source: TraceSource) -> TraceSource:
        """The traces move, and wrap round at the end, so that texts and keys still agree."""
        profiling, attack = source.profiling, source.attack
        whole = profiling.followed_by(attack) if attack else profiling
        order = np.arange(whole.count)
        order[self.slip_from :] = np.roll(order[self.slip_from :], self.slip)
        orders = np.split(order, [profiling.count])
        return source.with_groups(
            [
                replace(group, dtype=whole.dtype, read=whole.taken(rows).read)
                for group, rows in zip(source.groups, orders, strict=False)
            ]
        )


def _rows(group: TraceGroup, rows: slice) -> NDArray[np.float64]:
    start, stop, _ = rows.indices(group.count)
    return np.concatenate(list(group.part(start, stop).blocks()), dtype=np.float64)
