"""Leakage models: the label of a trace under each guess of one key byte."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np

from study.sca.aes import INVERSE_SBOX, SBOX, SHIFT_ROWS, Bytes, round_keys

Fields = Mapping[str, Bytes]
"""`key`, `plaintext` and `ciphertext`, where present, each shaped (traces, bytes)."""

CUSTOM_LEAKAGE = "custom"


class Leakage(StrEnum):
    ID = "id"
    """Sbox[p[j] ^ k[j]]"""
    HW = "hw"
    """The Hamming weight of `id`."""
    HD = "hd"
    """HW(InvSbox[c[j] ^ k10[j]] ^ c[5j mod 16]), with k10 the last round key."""

    @property
    def default_byte(self) -> int:
        """The paper's targets: byte 2 on ASCAD, byte 11 on AES_HD."""
        return 11 if self is Leakage.HD else 2


def secret_name(leakage: str) -> str:
    """Custom labels may attack any round's key, so theirs is a secret of its own."""
    return {Leakage.HD.value: "last round key", CUSTOM_LEAKAGE: "custom key"}.get(leakage, "key")


def key_name(leakage: str, byte: int) -> str:
    return f"{secret_name(leakage)} byte {byte}"


class Target(ABC):
    """One key byte, and how it labels traces."""

    byte: int
    classes: int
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
        """Labels shaped (traces, 256). Column g guesses each trace's own key byte XOR g.

        Column 0 is therefore right, and attack traces need not share a key.
        """
        return self.hypotheses_around(fields, self.key_bytes(fields))

    def hypotheses_around(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        """Column g guesses `key_bytes` XOR g."""
        return np.stack([self.labels(fields, key_bytes ^ np.uint8(g)) for g in range(256)], axis=1)

    def keyed_bytes(self, fields: Fields) -> Bytes:
        """What enters the S-box."""
        return self.text_bytes(fields) ^ self.key_bytes(fields)


class AesTarget(Target):
    """A byte of the AES-128 key or, for `hd`, of the last round key.

    >>> fields = {"plaintext": np.full((1, 16), 0x50, np.uint8)}
    >>> AesTarget(Leakage.ID, 2).labels(fields, np.array([0x03], np.uint8)).tobytes().hex()
    'ed'
    """

    def __init__(self, leakage: Leakage, byte: int) -> None:
        self.leakage, self.byte = leakage, byte
        self.classes = 256 if leakage is Leakage.ID else 9
        self.text_field = "ciphertext" if leakage is Leakage.HD else "plaintext"
        self.text_position = byte

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return AesTarget(Leakage(self.leakage), byte)

    def key_bytes(self, fields: Fields) -> Bytes:
        key = round_keys(fields["key"])[-1] if self.leakage is Leakage.HD else fields["key"]
        return key[:, self.byte]

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        keyed = self.text_bytes(fields) ^ key_bytes
        if self.leakage is Leakage.HD:
            leaked = INVERSE_SBOX[keyed] ^ fields["ciphertext"][:, SHIFT_ROWS[self.byte]]
        else:
            leaked = SBOX[keyed]
        return np.asarray(leaked if self.leakage is Leakage.ID else np.bitwise_count(leaked))
