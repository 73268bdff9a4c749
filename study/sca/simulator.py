"""Seeded traces of two AES devices, for trying the study without a measurement."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK, SBOX, Bytes, encrypt
from study.sca.leakage import LAST_ROUND_KEY, AesTarget, Leakage, secret_of
from study.seeds import stable_seed
from study.traces.source import TraceGroup, TraceSource

_BUMP_WIDTH = 1.6
"""The standard deviation, in samples, of the bump that each leaking value draws."""


class Device(StrEnum):
    MASKED = "masked"
    """Software AES. Leaks the Hamming weights of a fresh mask and of the masked S-box output."""
    HARDWARE = "hardware"
    """Leaks the Hamming distance of a state register in the last round."""

    @classmethod
    def leaking(cls, leakage: str) -> "Device":
        return cls.HARDWARE if secret_of(leakage) is LAST_ROUND_KEY else cls.MASKED

    @property
    def default_noise(self) -> float:
        return 0.3 if self is Device.MASKED else 12.0


@dataclass(frozen=True)
class Simulator:
    """Profiling traces have a random key each; attack traces share one."""

    device: Device
    byte: int
    noise: float
    """The standard deviation of the noise on each sample, in bits of Hamming weight."""
    samples: int = 16
    seed: int = 0

    @property
    def name(self) -> str:
        return f"simulated {self.device} AES"

    def source(self, profiling: int, attack: int) -> TraceSource:
        return TraceSource(
            self.name, self._group("profiling", profiling), self._group("attack", attack)
        )

    @property
    def _chunk_rows(self) -> int:
        """Rows per seed, so that a longer acquisition starts with the traces of a shorter one."""
        return min(4096, (1 << 23) // self.samples)

    def _group(self, purpose: str, count: int) -> TraceGroup:
        def random_bytes(name: str, rows: int) -> Bytes:
            return self._generator(purpose, name).integers(256, size=(rows, BLOCK), dtype=np.uint8)

        plaintext = random_bytes("plaintext", count)
        key = np.broadcast_to(
            random_bytes("key", 1 if purpose == "attack" else count), (count, BLOCK)
        )
        fields = {"plaintext": plaintext, "ciphertext": encrypt(plaintext, key), "key": key}
        if self.device is Device.MASKED:
            fields["masks"] = random_bytes("mask", count)
            mask = fields["masks"][:, self.byte]
            masked = SBOX[plaintext[:, self.byte] ^ key[:, self.byte]] ^ mask
            leaks = np.bitwise_count(np.stack([mask, masked], axis=1))
        else:
            leaks = AesTarget(Leakage.HD, self.byte).true_labels(fields)[:, None]
        read = partial(self._read, purpose, leaks)
        return TraceGroup(count, self.samples, np.dtype(np.int8), fields, read, is_simulated=True)

    def _read(
        self, purpose: str, leaks: Bytes, start: int, stop: int, rows: int, samples: slice
    ) -> Iterator[NDArray[np.int8]]:
        for first in range(start, stop, rows):
            end = min(first + rows, stop)
            indices = range(first // self._chunk_rows, (end - 1) // self._chunk_rows + 1)
            chunks = np.concatenate([self._chunk(purpose, leaks, index) for index in indices])
            yield chunks[first % self._chunk_rows :][: end - first, samples]

    def _chunk(self, purpose: str, leaks: Bytes, index: int) -> NDArray[np.int8]:
        values = leaks[index * self._chunk_rows :][: self._chunk_rows] - np.float32(4)
        centres = (np.arange(values.shape[1]) + 0.5) * self.samples / values.shape[1]
        bumps = np.exp(-(((np.arange(self.samples) - centres[:, None]) / _BUMP_WIDTH) ** 2) / 2)
        generator = self._generator(purpose, "noise", index)
        noise = generator.standard_normal((len(values), self.samples), np.float32)
        # An 8-bit oscilloscope whose range holds the signal and five deviations of noise.
        gain = 127 / (4 + 5 * self.noise)
        traces: NDArray[np.float64] = gain * (values @ bumps + self.noise * noise)
        return traces.round().clip(-128, 127).astype(np.int8)

    def _generator(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(stable_seed("simulator", self.seed, *purpose))
