"""Targets: which value of the cipher is attacked, how it leaks, and which key a guess belongs to.

To add one, write its line in `Leakage`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from study.sca.aes import BLOCK, INVERSE_SBOX, SBOX, SHIFT_ROWS, Bytes, master_key, round_keys

Fields = Mapping[str, Bytes]
"""`key`, `plaintext` and `ciphertext`, where present, each shaped (traces, bytes)."""

CUSTOM_LEAKAGE = "custom"
BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float64)
"""Each byte's eight bits, the highest first. Shaped (256, 8)."""
GUESSES = 256
"""Of an AES key byte, and of any target, row or saved model that states no other number."""
INPUT_GROUPS = 256
"""S-box inputs are numbered below this. Wider ones share numbers, which is the cautious side."""
OTHER_TEXT = {"plaintext": "ciphertext", "ciphertext": "plaintext"}


def swap_texts(fields: Fields) -> Fields:
    """From the cipher's names for the texts to those in a decryption's file, or back."""
    return {OTHER_TEXT.get(name, name): values for name, values in fields.items()}


def is_power_of_two(guesses: int) -> bool:
    return guesses & (guesses - 1) == 0


def shifted(values: ArrayLike, offsets: ArrayLike, guesses: int) -> Bytes:
    """The guesses that lie `offsets` from `values`: XOR for a power of two, else a modular sum.

    The result has 16 bits if there are over 256 guesses.

    >>> shifted([5, 6], 3, 8).tolist(), shifted([5, 6], 3, 7).tolist()
    ([6, 5], [1, 2])
    """
    dtype = np.min_scalar_type(guesses - 1)
    first, second = np.asarray(values, dtype), np.asarray(offsets, dtype)
    if is_power_of_two(guesses):
        return np.asarray(first ^ second)
    return np.asarray((first.astype(np.int64) + second) % guesses, dtype)


def offsets_between(values: Bytes, goals: ArrayLike, guesses: int) -> Bytes:
    """The offsets by which `values` are `shifted` to `goals`."""
    inverse = values if is_power_of_two(guesses) else -values.astype(np.int64) % guesses
    return shifted(goals, inverse, guesses)


class Secret(NamedTuple):
    """The key that a target's guesses are bytes of."""

    name: str
    from_master: Callable[[Bytes], Bytes]
    to_master: Callable[[Bytes], Bytes] | None
    """For AES-128. None if it is unknown how the cipher's key follows from it."""

    def of(self, keys: Bytes) -> Bytes:
        """`from_master` for each trace. One key for all is expanded once."""
        if len(keys) < 2 or (keys != keys[0]).any():
            return self.from_master(keys)
        return self.from_master(keys[:1]).repeat(len(keys), axis=0)


MASTER_KEY = Secret("key", np.asarray, np.asarray)
LAST_ROUND_KEY = Secret("last round key", lambda key: round_keys(key)[-1], master_key)
CUSTOM_KEY = Secret("custom key", np.asarray, None)
"""Custom labels may attack any round's key, so theirs is a secret of its own."""


class Intermediate(NamedTuple):
    """A value inside AES that depends on one key byte."""

    name: str
    secret: Secret
    text: str
    """The field whose byte meets the key byte."""
    compute: Callable[[Bytes, Bytes, int], Bytes]
    """From text byte XOR key byte, the texts and the byte's position."""
    is_linear: bool = False
    """No S-box lies between it and the text, so under one key it cannot be told from the text."""
    default_byte: int = 2


def _last_round_change(keyed: Bytes, texts: Bytes, byte: int) -> Bytes:
    """InvSbox[c[j] ^ k10[j]] ^ c[5j mod 16]: the bits that flip as the state becomes the output."""
    return np.asarray(INVERSE_SBOX[keyed] ^ texts[:, SHIFT_ROWS[byte]])


def _first_round(name: str, table: Bytes) -> Intermediate:
    """table[p[j] ^ k[j]]"""
    return Intermediate(name, MASTER_KEY, "plaintext", lambda x, *_: table[x], table is _SAME)


def _last_round(name: str, table: Bytes) -> Intermediate:
    """table[c[j] ^ k10[j]]. A decryption begins with these values."""
    return Intermediate(name, LAST_ROUND_KEY, "ciphertext", lambda x, *_: table[x], table is _SAME)


_SAME = np.arange(256, dtype=np.uint8)
_OUTPUT = _first_round("S-box output", SBOX)
_INPUT = _first_round("S-box input", _SAME)
_DISTANCE = _first_round("S-box distance", SBOX ^ _SAME)
_STATE_CHANGE = Intermediate(
    "last round distance", LAST_ROUND_KEY, "ciphertext", _last_round_change, default_byte=11
)
_LAST_INPUT = _last_round("last round input", INVERSE_SBOX)
_LAST_OUTPUT = _last_round("last S-box output", _SAME)
_LAST_DISTANCE = _last_round("last S-box distance", INVERSE_SBOX ^ _SAME)


class Leakage(StrEnum):
    """The targets by name: an intermediate value, and whether the label is its Hamming weight.

    A weight has 9 classes. The value itself has 256, and lets each bit leak with a weight of its
    own. The default bytes are the paper's: 2 on ASCAD, and 11 on AES_HD.
    """

    HW = "hw", _OUTPUT, True
    ID = "id", _OUTPUT, False
    HD = "hd", _STATE_CHANGE, True
    HD_ID = "hd_id", _STATE_CHANGE, False
    INPUT_HW = "input_hw", _INPUT, True
    INPUT_ID = "input_id", _INPUT, False
    SBOX_HD = "sbox_hd", _DISTANCE, True
    SBOX_HD_ID = "sbox_hd_id", _DISTANCE, False
    LAST_HW = "last_hw", _LAST_INPUT, True
    LAST_ID = "last_id", _LAST_INPUT, False
    LAST_OUTPUT_HW = "last_output_hw", _LAST_OUTPUT, True
    LAST_OUTPUT_ID = "last_output_id", _LAST_OUTPUT, False
    LAST_SBOX_HD = "last_sbox_hd", _LAST_DISTANCE, True
    LAST_SBOX_HD_ID = "last_sbox_hd_id", _LAST_DISTANCE, False

    intermediate: Intermediate
    is_weight: bool

    def __new__(cls, name: str, *definition: Any) -> Self:
        member = str.__new__(cls, name)
        member._value_, (member.intermediate, member.is_weight) = name, definition
        return member

    @property
    def default_byte(self) -> int:
        return self.intermediate.default_byte


def secret_of(leakage: str) -> Secret:
    """`leakage` is a row's. In a plain table it may be any name."""
    if leakage in list(Leakage):
        return Leakage(leakage).intermediate.secret
    return CUSTOM_KEY if leakage == CUSTOM_LEAKAGE else MASTER_KEY


def is_identity(leakage: str) -> bool:
    """Whether the label is the value itself. Its classes can then learn any text by heart."""
    return leakage in list(Leakage) and not Leakage(leakage).is_weight


def is_linear(leakage: str) -> bool:
    return leakage in list(Leakage) and Leakage(leakage).intermediate.is_linear


def value_name(leakage: str) -> str:
    """Of the intermediate value, which a weight and the value itself share."""
    return Leakage(leakage).intermediate.name if leakage in list(Leakage) else leakage


def whole_value(leakage: str) -> str:
    """The labels that are the value itself, of which these may be the weight.

    >>> whole_value("hw"), whole_value("hd_id"), whole_value(CUSTOM_LEAKAGE)
    ('id', 'hd_id', 'custom')
    """
    same = (each.value for each in Leakage if each.intermediate.name == value_name(leakage))
    return next(filter(is_identity, same), leakage)


def secret_name(leakage: str) -> str:
    return secret_of(leakage).name


def key_name(leakage: str, byte: int) -> str:
    return f"{secret_name(leakage)} byte {byte}"


class Target(ABC):
    """One part of a key, and how it labels traces. A part is called a byte, whatever its size."""

    byte: int
    classes: int
    guesses = GUESSES
    """How many values the key byte can have."""
    key_parts = BLOCK
    """How many such bytes the key has."""
    leakage: str
    """The name in the `leakage` column."""
    text_field: str
    text_position: int
    """Where the byte is that the key byte is mixed with."""

    @abstractmethod
    def for_byte(self, byte: int, groups: Sequence[Fields]) -> "Target":
        """The same labels for another key byte. `groups` holds the fields of all traces."""

    @abstractmethod
    def key_bytes(self, fields: Fields) -> Bytes:
        """The attacked byte of each trace's key."""

    @abstractmethod
    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        """Each trace's label if its key byte were `key_bytes`."""

    def shifted(self, key_bytes: ArrayLike, offsets: ArrayLike) -> Bytes:
        """The guesses that lie `offsets` from `key_bytes`. For AES it is their XOR."""
        return shifted(key_bytes, offsets, self.guesses)

    def text_bytes(self, fields: Fields) -> Bytes:
        """What the key byte meets of each trace's text, as a number below `INPUT_GROUPS`."""
        return fields[self.text_field][:, self.text_position]

    def true_labels(self, fields: Fields) -> Bytes:
        return self.labels(fields, self.key_bytes(fields))

    def hypotheses(self, fields: Fields) -> Bytes:
        """Labels shaped (traces, guesses). Column g guesses each key byte `shifted` by g.

        Column 0 is therefore right, and attack traces need not share a key.
        """
        return self.hypotheses_around(fields, self.key_bytes(fields))

    def hypotheses_around(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        """Column g guesses `key_bytes`, `shifted` by g."""
        guessed = (self.shifted(key_bytes, offset) for offset in range(self.guesses))
        return np.stack([self.labels(fields, each) for each in guessed], axis=1)

    def keyed_bytes(self, fields: Fields, key_bytes: Bytes | None = None) -> Bytes:
        """What enters the S-box, below `INPUT_GROUPS`, under `key_bytes` or else the true ones."""
        key_bytes = self.key_bytes(fields) if key_bytes is None else key_bytes
        return (self.text_bytes(fields) ^ key_bytes).astype(np.uint8)


class AesTarget(Target):
    """One byte under one of the targets in `Leakage`. The key has 16, 24 or 32 bytes.

    >>> fields = {"plaintext": np.full((1, 16), 0x50, np.uint8)}
    >>> AesTarget(Leakage.ID, 2).labels(fields, np.array([0x03], np.uint8)).tobytes().hex()
    'ed'
    """

    leakage: Leakage

    def __init__(self, leakage: Leakage, byte: int) -> None:
        self.leakage, self.byte = Leakage(leakage), byte
        self.classes = 9 if self.leakage.is_weight else 256
        self.text_field, self.text_position = self.leakage.intermediate.text, byte

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return AesTarget(self.leakage, byte)

    def key_bytes(self, fields: Fields) -> Bytes:
        return self.leakage.intermediate.secret.of(fields["key"])[:, self.byte]

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        keyed = self.text_bytes(fields) ^ key_bytes
        value = self.leakage.intermediate.compute(keyed, fields[self.text_field], self.byte)
        return np.bitwise_count(value) if self.leakage.is_weight else value


def target_named(leakage: str, byte: int, own: Sequence[Target]) -> Target:
    """`own` are the user's labels, for each part of the key."""
    if leakage == CUSTOM_LEAKAGE:
        return next(each for each in own if each.byte == byte)
    return AesTarget(Leakage(leakage), byte)
