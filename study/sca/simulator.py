"""Seeded traces of four AES devices, for trying the study without a measurement."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK, INVERSE_SBOX, SBOX, Bytes, encrypt
from study.sca.leakage import BITS, LAST_ROUND_KEY, AesTarget, Fields, Leakage, secret_of
from study.seeds import stable_seed
from study.traces.source import BlockReader, TraceGroup, TraceSource

_BUMP_WIDTH = 1.6
"""The standard deviation, in samples, of the bump that each leaking value draws."""


class Device(StrEnum):
    MASKED = "masked"
    """Software AES. Leaks the Hamming weights of a fresh mask and of the masked S-box output."""
    HARDWARE = "hardware"
    """Leaks the Hamming distance of a state register in the last round."""
    SOFTWARE = "software"
    """Unmasked. Leaks the Hamming weight of the S-box output."""
    BITWISE = "bitwise"
    """Unmasked. Leaks each bit of the S-box output at a place of its own, the highest first."""

    @classmethod
    def leaking(cls, leakage: str) -> "Device":
        return cls.HARDWARE if secret_of(leakage) is LAST_ROUND_KEY else cls.MASKED

    @property
    def default_noise(self) -> float:
        return {"masked": 0.3, "hardware": 12.0, "software": 1.5, "bitwise": 0.5}[self]

    @property
    def default_samples(self) -> int:
        return 32 if self in (Device.SOFTWARE, Device.BITWISE) else Simulator.samples


@dataclass(frozen=True)
class Simulator:
    """Profiling traces have a random key each; attack traces share one.

    A simulated run is known by these fields, so a new one would lock the old runs out.
    """

    device: Device
    byte: int
    noise: float
    """The standard deviation of the noise on each sample, in bits of Hamming weight."""
    samples: int = 16
    seed: int = 0

    @classmethod
    def usual(cls, device: Device, byte: int, seed: int = 0) -> "Simulator":
        """With the device's default noise and length."""
        return cls(device, byte, device.default_noise, device.default_samples, seed)

    @property
    def name(self) -> str:
        return f"simulated {self.device} AES"

    @property
    def gain(self) -> float:
        """Of an 8-bit oscilloscope whose range holds the signal and five deviations of noise."""
        return 127 / (4 + 5 * self.noise)

    def signal(self, leaks: Bytes) -> NDArray[np.float64]:
        """Traces before noise and gain, from the levels that leak, shaped (traces, places)."""
        centres = (np.arange(leaks.shape[1]) + 0.5) * self.samples / leaks.shape[1]
        bumps = np.exp(-(((np.arange(self.samples) - centres[:, None]) / _BUMP_WIDTH) ** 2) / 2)
        mean = np.float32(0.5 if self.device == Device.BITWISE else 4)
        return np.asarray((leaks - mean) @ bumps)

    def source(self, profiling: int, attack: int, fixed_text: bool = False) -> TraceSource:
        """With `fixed_text`, all traces share the attack key, and half of them one plaintext."""
        return TraceSource(
            self.name,
            self._group("profiling", profiling, fixed_text),
            self._group("attack", attack, fixed_text),
        )

    def _group(self, purpose: str, count: int, fixed_text: bool) -> TraceGroup:
        def random_bytes(name: str, rows: int, purpose: str = purpose) -> Bytes:
            return self._generator(purpose, name).integers(256, size=(rows, BLOCK), dtype=np.uint8)

        plaintext = random_bytes("plaintext", count)
        if purpose == "attack" or fixed_text:
            key = np.broadcast_to(random_bytes("key", 1, "attack"), (count, BLOCK))
        else:
            key = random_bytes("key", count)
        if fixed_text:
            plaintext = half_fixed(plaintext, key[0], self._generator(purpose, "fixed"))
        fields = {"plaintext": plaintext, "ciphertext": encrypt(plaintext, key), "key": key}
        if self.device == Device.MASKED:
            fields["masks"] = random_bytes("mask", count)
        read = chunk_reader(partial(self._chunk, purpose, self._leaks(fields)), self.samples)
        return TraceGroup(count, self.samples, np.dtype(np.int8), fields, read, is_simulated=True)

    def _leaks(self, fields: Fields) -> Bytes:
        """Shaped (traces, places)."""
        if self.device == Device.HARDWARE:
            return AesTarget(Leakage.HD, self.byte).true_labels(fields)[:, None]
        value: Bytes = SBOX[fields["plaintext"][:, self.byte] ^ fields["key"][:, self.byte]]
        if self.device == Device.SOFTWARE:
            return np.bitwise_count(value[:, None])
        if self.device == Device.BITWISE:
            return BITS[value].astype(np.uint8)
        mask = fields["masks"][:, self.byte]
        return np.bitwise_count(np.stack([mask, value ^ mask], axis=1))

    def _chunk(self, purpose: str, leaks: Bytes, index: int, rows: slice) -> NDArray[np.int8]:
        signal, generator = self.signal(leaks[rows]), self._generator(purpose, "noise", index)
        noise = generator.standard_normal(signal.shape, np.float32)
        traces: NDArray[np.float64] = self.gain * (signal + self.noise * noise)
        return traces.round().clip(-128, 127).astype(np.int8)

    def _generator(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(stable_seed("simulator", self.seed, *purpose))


def chunk_reader(make_chunk: Callable[[int, slice], NDArray[Any]], width: int) -> BlockReader:
    """Reads traces of `width` samples that `make_chunk(number, rows)` draws, a seed per chunk.

    They then do not depend on how they are read, and a longer acquisition starts with the traces
    of a shorter one.
    """
    size = max(1, min(4096, (1 << 23) // width))

    def read(start: int, stop: int, rows: int, samples: slice) -> Iterator[NDArray[Any]]:
        for first in range(start, stop, rows):
            end = min(first + rows, stop)
            numbers = range(first // size, (end - 1) // size + 1)
            chunks = [make_chunk(n, slice(n * size, (n + 1) * size)) for n in numbers]
            yield np.concatenate(chunks)[first % size :][: end - first, samples]

    return read


def half_fixed(plaintext: Bytes, key: Bytes, generator: np.random.Generator) -> Bytes:
    """A random half of the rows get the text whose first S-box outputs are all zero under `key`.

    An arbitrary text would often leak just the average weight, and so show nothing.
    """
    is_fixed = generator.random((len(plaintext), 1)) < 0.5
    return np.where(is_fixed, key[:BLOCK] ^ INVERSE_SBOX[0], plaintext)


def flat_capture(source: TraceSource) -> dict[str, NDArray[Any]]:
    """`traces` and each field, with the attack rows last: for `np.savez`, or a study's `data`."""
    whole = source.profiling.followed_by(source.attack) if source.attack else source.profiling
    fields = {name: values.copy() for name, values in whole.fields.items()}
    return {"traces": np.concatenate(list(whole.blocks())), **fields}
