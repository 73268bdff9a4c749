"""A simulated AES without countermeasures, whose leaks are chosen and therefore known."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.aes import BLOCK, KEY_LENGTHS, Bytes, encrypt
from study.sca.imperfections import Imperfections
from study.sca.leakage import Fields, Leakage, swap_texts
from study.sca.simulator import chunk_reader, flat_capture, half_fixed
from study.seeds import stable_seed
from study.traces.source import TraceGroup, TraceSource

ALL_BYTES = tuple(range(BLOCK))
PULSE = {-1: 0.5, 0: 1.0, 1: 0.5}
"""The height of a leak around its place."""
_CENTRED_BITS = (np.arange(256)[:, None] >> np.arange(8) & 1) - 0.5


class Keys(StrEnum):
    ONE = "one"
    TWO = "two"
    """One for the profiling traces, and another for the attack traces."""
    FRESH = "fresh"
    """A random key for each profiling trace."""


@dataclass(frozen=True)
class UnmaskedDevice:
    """A program's constant pattern, a pulse for each leaking value, and Gaussian noise.

    Levels are in bits of Hamming weight, and the traces are float32.

    >>> device = UnmaskedDevice(Leakage.LAST_HW, leaking_bytes=(5, 9), repeats=2)
    >>> device.places(5), device.capture(1000)["traces"].shape
    ([50, 116], (1000, 200))
    """

    leakage: Leakage | None = Leakage.HW
    """Its intermediate value leaks, so `hw` and `id` are alike. None: nothing about the key."""
    leaking_bytes: tuple[int, ...] = (2,)
    bit_weights: tuple[float, ...] = (1.0,) * 8
    """What each bit of that value adds, from the lowest."""
    repeats: int = 1
    """At how many places each of those bytes leaks."""
    leaking_texts: tuple[str, ...] = ()
    """`plaintext` or `ciphertext`, as the cipher names them: each byte's Hamming weight leaks."""
    noise: float = 2.0
    pattern: float = 6.0
    """The standard deviation of the program's pattern, which is all there is to align on."""
    samples: int = 200
    key_bits: int = 128
    keys: Keys = Keys.ONE
    decrypts: bool = False
    """The field `plaintext` holds the input, which is the ciphertext, and the other way round."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.key_bits not in [8 * length for length in KEY_LENGTHS]:
            raise InputError(f"An AES key has 128, 192 or 256 bits, not {self.key_bits}.")
        # Closer than two samples, a pulse would reach its neighbour's place.
        if self.samples < (needed := 3 * len(self._leaks)):
            raise InputError(f"{len(self._leaks)} leaks need at least {needed} samples.")

    @property
    def name(self) -> str:
        return "simulated unmasked AES"

    def places(self, byte: int, text: str | None = None) -> list[int]:
        """The samples at which this byte of the intermediate value, or of a text, leaks most."""
        leaks = zip(self._leaks, self._places, strict=True)
        return [int(place) for leak, place in leaks if leak == (text, byte)]

    def source(self, profiling: int, attack: int = 0, fixed_text: bool = False) -> TraceSource:
        """With `fixed_text`, a random half of the traces share one plaintext."""
        return TraceSource(
            self.name,
            self._group("profiling", profiling, fixed_text),
            self._group("attack", attack, fixed_text) if attack else None,
        )

    def capture(
        self,
        profiling: int,
        attack: int = 0,
        imperfections: Imperfections | None = None,
        fixed_text: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """`traces`, `plaintext`, `ciphertext` and `key`, with the attack rows last."""
        source = self.source(profiling, attack, fixed_text)
        return flat_capture(imperfections.apply(source) if imperfections else source)

    @property
    def _leaks(self) -> list[tuple[str | None, int]]:
        """In the order of the trace: the text, or None for the intermediate value, and the byte."""
        keyed = [(None, byte) for byte in self.leaking_bytes] * self.repeats if self.leakage else []
        return [*((text, byte) for text in self.leaking_texts for byte in ALL_BYTES), *keyed]

    @property
    def _places(self) -> NDArray[np.int64]:
        """Spread over the middle two thirds, so that a trace can move without losing one."""
        count = len(self._leaks)
        return self.samples * (count + 2 + 4 * np.arange(count)) // (6 * max(count, 1))

    def _group(self, purpose: str, count: int, fixed_text: bool) -> TraceGroup:
        def random_bytes(rows: int, width: int, *names: str) -> Bytes:
            return self._generator(*names).integers(256, size=(rows, width), dtype=np.uint8)

        key = attack_key = random_bytes(1, self.key_bits // 8, "attack", "key")
        if purpose == "profiling" and self.keys != Keys.ONE:
            rows = count if self.keys == Keys.FRESH else 1
            key = random_bytes(rows, self.key_bits // 8, purpose, "key")
        plaintext = random_bytes(count, BLOCK, purpose, "plaintext")
        if fixed_text:
            plaintext = half_fixed(plaintext, attack_key[0], self._generator(purpose, "fixed"))
        fields = {
            "plaintext": plaintext,
            "ciphertext": encrypt(plaintext, key),
            "key": np.broadcast_to(key, (count, key.shape[1])),
        }
        read = chunk_reader(partial(self._chunk, purpose, fields), self.samples)
        stored = swap_texts(fields) if self.decrypts else fields
        return TraceGroup(count, self.samples, np.dtype("float32"), stored, read, is_simulated=True)

    def _chunk(self, purpose: str, fields: Fields, number: int, rows: slice) -> NDArray[np.float32]:
        fields = {name: values[rows] for name, values in fields.items()}
        shape = len(fields["key"]), self.samples
        traces = self._generator(purpose, "noise", number).standard_normal(shape, np.float32)
        traces *= self.noise
        traces += self.program()
        levels = {leak: self._levels(fields, *leak) for leak in set(self._leaks)}
        for leak, place in zip(self._leaks, self._places, strict=True):
            for distance, height in PULSE.items():
                traces[:, place + distance] += height * levels[leak]
        return traces

    def _levels(self, fields: Fields, text: str | None, byte: int) -> NDArray[np.float64]:
        if text:
            return np.asarray(np.bitwise_count(fields[text][:, byte]) - 4.0)
        assert self.leakage
        value = Leakage(self.leakage).intermediate
        keyed = fields[value.text][:, byte] ^ value.secret.of(fields["key"])[:, byte]
        levels: NDArray[np.float64] = _CENTRED_BITS @ self.bit_weights
        return levels[value.compute(keyed, fields[value.text], byte)]

    def program(self) -> NDArray[np.float64]:
        """Random, and as smooth as a pulse."""
        pulse = np.array(list(PULSE.values()))
        rough = self._generator("program").normal(0, self.pattern, self.samples + len(pulse) - 1)
        return np.convolve(rough, pulse / np.linalg.norm(pulse), "valid")

    def _generator(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(stable_seed("unmasked device", self.seed, *purpose))
