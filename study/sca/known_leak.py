"""The exact likelihood of a simulated trace, for an attacker who knows the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtr

from study.sca.leakage import BITS, AesTarget, Leakage
from study.sca.metrics.information import LogProbs
from study.sca.simulator import Device, Simulator
from study.sca.unmasked_device import PULSE, UnmaskedDevice
from study.traces.source import TraceGroup

Floats = NDArray[np.float64]

_WEIGHTS = np.arange(9)
_BYTE_WEIGHTS = np.bitwise_count(np.arange(256))
_LEAST_SIGNAL = 1e-7
"""Of the largest. Samples with less are left out."""
_LEAST_NOISE = 1e-3
_LEAST_LOG = -60.0
"""Keeps impossible labels finite, and changes no rank."""
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class KnownLeak:
    """A trace is the mean of the device's hidden state, plus independent Gaussian noise.

        p(trace | w) = Σ over states s of P(s | w) × Π over samples j of p(trace[j] | means[s, j])

    w is the target's label. On the bitwise device, that is the attacked value. The others leak only
    its Hamming weight, whose 9 classes then tell as much as the value's 256. Without a mask, the
    state is w. With one, it is the two shares' weights, and the sum runs over the unknown mask.
    """

    target: AesTarget
    columns: NDArray[np.int64]
    """The samples that depend on the state."""
    means: Floats
    """Shaped (states, columns)."""
    states: Floats
    """P(state | w), shaped (classes, states)."""
    noise: float
    is_rounded: bool
    """To int8. A value then has the probability of its whole interval."""

    @classmethod
    def of_simulator(cls, device: Simulator) -> Self:
        if device.device == Device.MASKED:
            leakage, states = Leakage.HW, _share_weights()
            leaks = np.stack(np.divmod(np.arange(81), 9), axis=1)
        elif device.device == Device.BITWISE:
            leakage, states, leaks = Leakage.ID, np.eye(256), BITS
        else:
            leakage = Leakage.HD if device.device == Device.HARDWARE else Leakage.HW
            states, leaks = np.eye(9), _WEIGHTS[:, None]
        means = device.gain * device.signal(leaks.astype(np.uint8))
        spread = np.ptp(means, axis=0)
        columns = np.flatnonzero(spread > _LEAST_SIGNAL * spread.max())
        target, noise = AesTarget(leakage, device.byte), device.gain * device.noise
        return cls(target, columns, means[:, columns], states, noise, is_rounded=True)

    @classmethod
    def of_unmasked(cls, device: UnmaskedDevice, byte: int) -> Self | None:
        """None if another byte's pulse reaches into its own. Its bits weigh 1, at one place."""
        (place,), others = device.places(byte), set(device.leaking_bytes) - {byte}
        if any(abs(at - place) < len(PULSE) for other in others for at in device.places(other)):
            return None
        value = Leakage(device.leakage or "").intermediate
        (leakage,) = (each for each in Leakage if each.is_weight and each.intermediate is value)
        columns = place + np.array(list(PULSE))
        means = device.program()[columns] + np.outer(_WEIGHTS - 4, list(PULSE.values()))
        return cls(AesTarget(leakage, byte), columns, means, np.eye(9), device.noise, False)

    @property
    def log_prior(self) -> NDArray[np.float32]:
        """log p(w), for a uniform value."""
        is_weight = self.target.classes == len(_WEIGHTS)
        counts = np.bincount(_BYTE_WEIGHTS) if is_weight else np.ones(256)
        return np.asarray(np.log(counts / 256), np.float32)

    def log_posteriors(self, traces: TraceGroup, offset: float = 0.0) -> LogProbs:
        """log p(w | trace), shaped (traces, classes). `offset` was added to every sample."""
        first, parts = int(self.columns[0]), []
        for block in traces.blocks(slice(first, int(self.columns[-1]) + 1)):
            for start in range(0, len(block), _ROWS_AT_ONCE):
                values = block[start : start + _ROWS_AT_ONCE, self.columns - first]
                by_state = self._log_likelihoods(values.astype(np.float64) - offset)
                scaled = np.exp(by_state - by_state.max(axis=1, keepdims=True))
                joint = _log(scaled @ self.states.T) + self.log_prior
                parts.append(np.maximum(joint - logsumexp(joint, 1, keepdims=True), _LEAST_LOG))
        return np.concatenate(parts, dtype=np.float32)

    def _log_likelihoods(self, values: Floats) -> Floats:
        """Shaped (traces, states), up to a term that all states share."""
        total = np.zeros((len(values), len(self.means)))
        for column, own in enumerate(values.T):
            if self.is_rounded:
                total += self._interval_logs[column, own.clip(-128, 127).round().astype(int) + 128]
            else:
                total -= ((own[:, None] - self.means[:, column]) / self._deviation) ** 2 / 2
        return total

    @property
    def _deviation(self) -> float:
        return max(self.noise, _LEAST_NOISE)

    @cached_property
    def _interval_logs(self) -> Floats:
        """Shaped (columns, 256 values, states). The outer values take all that is clipped."""
        edges = np.r_[-np.inf, np.arange(-128, 127) + 0.5, np.inf]
        z = (edges[:, None] - self.means.T[:, None]) / self._deviation
        low, high = z[:, :-1], z[:, 1:]
        # The upper tail is mirrored, since 1 − ndtr has no digits there.
        return _log(np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)))


def _share_weights() -> Floats:
    """P(weight of the mask, weight of the masked value | weight of the value), shaped (9, 81)."""
    masks, values = np.arange(256), (1 << _WEIGHTS) - 1
    pairs = 9 * _BYTE_WEIGHTS + _BYTE_WEIGHTS[values[:, None] ^ masks]
    return np.stack([np.bincount(each, minlength=81) for each in pairs]) / 256


def _log(probabilities: NDArray[Any]) -> Floats:
    return np.asarray(np.log(np.maximum(probabilities, 1e-300)))
