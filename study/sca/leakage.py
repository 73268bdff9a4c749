"""Leakage models: the label of a trace under each guess of one key byte."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from study.sca.aes import INVERSE_SBOX, SBOX, SHIFT_ROWS, Bytes, round_keys

Fields = Mapping[str, Bytes]
"""`key`, `plaintext` and `ciphertext`, where present, each shaped (traces, 16)."""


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


@dataclass(frozen=True)
class Target:
    """One key byte under one leakage model."""

    leakage: Leakage
    byte: int

    @property
    def classes(self) -> int:
        return 256 if self.leakage is Leakage.ID else 9

    @property
    def text_field(self) -> str:
        return "ciphertext" if self.leakage is Leakage.HD else "plaintext"

    def key_bytes(self, fields: Fields) -> Bytes:
        """The attacked byte of each trace's key: of the last round key for `hd`."""
        key = round_keys(fields["key"])[-1] if self.leakage is Leakage.HD else fields["key"]
        return key[:, self.byte]

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        """Each trace's label if its key byte were `key_bytes`.

        >>> fields = {"plaintext": np.full((1, 16), 0x50, np.uint8)}
        >>> Target(Leakage.ID, 2).labels(fields, np.array([0x03], np.uint8)).tobytes().hex()
        'ed'
        """
        text = fields[self.text_field]
        keyed = text[:, self.byte] ^ key_bytes
        labels: Bytes
        if self.leakage is Leakage.HD:
            labels = np.bitwise_count(INVERSE_SBOX[keyed] ^ text[:, SHIFT_ROWS[self.byte]])
        else:
            labels = SBOX[keyed] if self.leakage is Leakage.ID else np.bitwise_count(SBOX[keyed])
        return labels

    def hypotheses(self, fields: Fields) -> Bytes:
        """Labels shaped (traces, 256). Column g guesses each trace's own key byte XOR g.

        Column 0 is therefore right, and attack traces need not share a key.
        """
        key_bytes = self.key_bytes(fields)
        return np.stack([self.labels(fields, key_bytes ^ np.uint8(g)) for g in range(256)], axis=1)

    def keyed_bytes(self, fields: Fields) -> Bytes:
        """The text byte XOR the key byte: what enters the S-box."""
        return fields[self.text_field][:, self.byte] ^ self.key_bytes(fields)
