"""Targets: which value of the cipher is attacked, how it leaks, and which key a guess belongs to.

To add one, write its line in `Leakage`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np

from study.sca.aes import INVERSE_SBOX, SBOX, SHIFT_ROWS, Bytes, master_key, round_keys

Fields = Mapping[str, Bytes]
"""`key`, `plaintext` and `ciphertext`, where present, each shaped (traces, bytes)."""

CUSTOM_LEAKAGE = "custom"
GUESSES = 256


class Secret(NamedTuple):
    """The key that a target's guesses are bytes of."""

    name: str
    from_master: Callable[[Bytes], Bytes]
    to_master: Callable[[Bytes], Bytes] | None
    """None if it is unknown how the cipher's key follows from it."""


MASTER_KEY = Secret("key", np.asarray, np.asarray)
LAST_ROUND_KEY = Secret("last round key", lambda key: round_keys(key)[-1], master_key)
CUSTOM_KEY = Secret("custom key", np.asarray, None)
"""Custom labels may attack any round's key, so theirs is a secret of its own."""


class Definition(NamedTuple):
    """A target, for any key byte: an intermediate value of AES, and a model of how it leaks."""

    secret: Secret
    text: str
    """The field whose byte meets the key byte."""
    intermediate: Callable[[Bytes, Bytes, int], Bytes]
    """The value that leaks, from text byte XOR key byte, the texts and the byte's position."""
    is_weight: bool
    """The label is the value's Hamming weight, in 9 classes. Otherwise it is the value, in 256."""
    default_byte: int = 2


def _sbox_output(keyed: Bytes, texts: Bytes, byte: int) -> Bytes:
    """Sbox[p[j] ^ k[j]]"""
    return SBOX[keyed]


def _last_round_change(keyed: Bytes, texts: Bytes, byte: int) -> Bytes:
    """InvSbox[c[j] ^ k10[j]] ^ c[5j mod 16]: the bits that flip as the state becomes the output."""
    return np.asarray(INVERSE_SBOX[keyed] ^ texts[:, SHIFT_ROWS[byte]])


class Leakage(StrEnum):
    """The targets by name. The default bytes are the paper's: 2 on ASCAD, and 11 on AES_HD."""

    HW = "hw", Definition(MASTER_KEY, "plaintext", _sbox_output, is_weight=True)
    ID = "id", Definition(MASTER_KEY, "plaintext", _sbox_output, is_weight=False)
    HD = "hd", Definition(LAST_ROUND_KEY, "ciphertext", _last_round_change, True, default_byte=11)

    definition: Definition

    def __new__(cls, name: str, *definition: Definition) -> Self:
        member = str.__new__(cls, name)
        member._value_, (member.definition,) = name, definition
        return member

    @property
    def default_byte(self) -> int:
        return self.definition.default_byte


def secret_of(leakage: str) -> Secret:
    """`leakage` is a row's. In a plain table it may be any name."""
    if leakage in list(Leakage):
        return Leakage(leakage).definition.secret
    return CUSTOM_KEY if leakage == CUSTOM_LEAKAGE else MASTER_KEY


def is_identity(leakage: str) -> bool:
    """Whether the label is the value itself. Every guess then groups the traces alike."""
    return leakage in list(Leakage) and not Leakage(leakage).definition.is_weight


def secret_name(leakage: str) -> str:
    return secret_of(leakage).name


def key_name(leakage: str, byte: int) -> str:
    return f"{secret_name(leakage)} byte {byte}"


class Target(ABC):
    """One key byte, and how it labels traces."""

    byte: int
    classes: int
    guesses = GUESSES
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

    def text_bytes(self, fields: Fields) -> Bytes:
        return fields[self.text_field][:, self.text_position]

    def true_labels(self, fields: Fields) -> Bytes:
        return self.labels(fields, self.key_bytes(fields))

    def hypotheses(self, fields: Fields) -> Bytes:
        """Labels shaped (traces, guesses). Column g guesses each trace's own key byte XOR g.

        Column 0 is therefore right, and attack traces need not share a key.
        """
        return self.hypotheses_around(fields, self.key_bytes(fields))

    def hypotheses_around(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        """Column g guesses `key_bytes` XOR g."""
        offsets = np.arange(self.guesses, dtype=np.uint8)
        return np.stack([self.labels(fields, key_bytes ^ each) for each in offsets], axis=1)

    def keyed_bytes(self, fields: Fields) -> Bytes:
        """What enters the S-box."""
        return self.text_bytes(fields) ^ self.key_bytes(fields)


class AesTarget(Target):
    """One byte under one of the definitions in `Leakage`.

    >>> fields = {"plaintext": np.full((1, 16), 0x50, np.uint8)}
    >>> AesTarget(Leakage.ID, 2).labels(fields, np.array([0x03], np.uint8)).tobytes().hex()
    'ed'
    """

    def __init__(self, leakage: Leakage, byte: int) -> None:
        self.leakage, self.byte = Leakage(leakage), byte
        self.classes = 9 if self._definition.is_weight else 256
        self.text_field, self.text_position = self._definition.text, byte

    @property
    def _definition(self) -> Definition:
        return Leakage(self.leakage).definition

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return AesTarget(Leakage(self.leakage), byte)

    def key_bytes(self, fields: Fields) -> Bytes:
        return self._definition.secret.from_master(fields["key"])[:, self.byte]

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        keyed = self.text_bytes(fields) ^ key_bytes
        value = self._definition.intermediate(keyed, fields[self.text_field], self.byte)
        return np.bitwise_count(value) if self._definition.is_weight else value
