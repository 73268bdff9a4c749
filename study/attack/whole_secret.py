"""From the guesses at each byte to a whole key, and its proof."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from study.attack.one_byte import ByteGuess, GuessStatus
from study.sca.aes import BLOCK, Bytes, encrypt
from study.sca.intake.inputs import TEXTS, is_recorded
from study.sca.leakage import Fields, Secret
from study.sca.metrics.key_rank import likeliest_keys

SEARCHED_KEYS = 1 << 16

_STORED_PAIRS = 3
"""How many of a file's pairs of texts are tried, in case one was recorded wrongly."""

Pair = tuple[Bytes, Bytes]
"""A plaintext and its ciphertext."""


class Proof(StrEnum):
    VERIFIED = "verified"
    REFUTED = "refuted"
    UNVERIFIED = "unverified"
    """There was no pair of texts to try it on, or it is only a part of the key."""
    INCOMPLETE = "incomplete"
    """Bytes lead, but no AES-128 key fits the texts: others are wrong, or the key is longer."""


@dataclass(frozen=True)
class Recovery:
    """What was found of one secret: the key, or the last round key."""

    secret: Secret
    guesses: Mapping[int, ByteGuess]
    parts: int = BLOCK
    """How many bytes the secret has."""
    key_bits: int | None = None
    """The length of the AES key, if it is known."""
    decrypts: bool = False
    """The texts were swapped: the one that the file calls its plaintext is AES's ciphertext."""
    proof: Proof = Proof.UNVERIFIED
    value: bytes | None = None
    """The secret, if it is verified, or if nothing refutes it and every byte leads clearly."""
    key: bytes | None = None
    """The AES master key that follows from `value`, if it is verified or its length is known."""
    key_if_aes128: bytes | None = None
    """In place of `key` if the length is unknown. It is wrong for AES-192 and AES-256."""
    place: int | None = None
    """The rank of a verified key among the candidates, from 1."""

    @property
    def clear(self) -> dict[int, int]:
        """The value of each byte that leads clearly."""
        guesses = self.guesses.items()
        return {byte: int(g.order[0]) for byte, g in guesses if g.status is GuessStatus.CLEAR}

    @property
    def leading(self) -> int:
        """How many bytes have a lead beyond luck that the text cannot explain."""
        leads = (GuessStatus.CLEAR, GuessStatus.CLOSE)
        return sum(guess.status in leads for guess in self.guesses.values())

    @property
    def totals(self) -> NDArray[np.float64]:
        """Shaped (parts, guesses). A byte that was not attacked is 0 throughout."""
        blank = np.zeros_like(next(iter(self.guesses.values())).totals)
        found = {byte: guess.totals for byte, guess in self.guesses.items()}
        return np.stack([found.get(byte, blank) for byte in range(self.parts)])


def pairs_to_try(fields: Fields, given: Pair | None) -> list[Pair]:
    """The user's pair in both directions, or else some of the traces' own."""
    if given:
        return [given, (given[1], given[0])]
    if not all(is_recorded(fields, name) and fields[name].shape[1] == BLOCK for name in TEXTS):
        return []
    rows = np.unique(np.linspace(0, len(fields["plaintext"]) - 1, _STORED_PAIRS).astype(int))
    return [(fields["plaintext"][row], fields["ciphertext"][row]) for row in rows]


def first_that_fits(keys: Bytes, pairs: list[Pair]) -> int | None:
    """The row of a key that encrypts one of the plaintexts to its ciphertext."""
    for plaintext, ciphertext in pairs:
        if len(found := np.flatnonzero((encrypt(plaintext, keys) == ciphertext).all(axis=1))):
            return int(found[0])
    return None


def assembled(recovery: Recovery, pairs: list[Pair], searched: int = SEARCHED_KEYS) -> Recovery:
    """Adds the whole secret, if every byte has a guess.

    With `pairs`, the likeliest AES-128 keys are enumerated until one encrypts correctly. Otherwise
    the first values are given only if every byte is clear.
    """
    if len(recovery.guesses) < recovery.parts:
        return recovery
    to_master = recovery.secret.to_master if recovery.key_bits in (None, 8 * BLOCK) else None
    if pairs and to_master:
        values = likeliest_keys(recovery.totals, searched)
        keys = to_master(values)
        if (row := first_that_fits(keys, pairs)) is not None:
            return verified(recovery, values[row], keys[row], row + 1)
        if recovery.key_bits or not recovery.leading:
            return replace(recovery, proof=Proof.REFUTED)
        recovery, to_master = replace(recovery, proof=Proof.INCOMPLETE), None
    if len(recovery.clear) < recovery.parts:
        return recovery
    best = likeliest_keys(recovery.totals, 1)
    value = best.astype(best.dtype.newbyteorder(">")).tobytes()
    key = to_master(best).tobytes() if to_master else None
    if recovery.key_bits is None:
        return replace(recovery, value=value, key_if_aes128=key)
    return replace(recovery, value=value, key=key)


def verified(recovery: Recovery, value: Bytes, key: Bytes, place: int) -> Recovery:
    return replace(
        recovery,
        proof=Proof.VERIFIED,
        value=value.tobytes(),
        key=key.tobytes(),
        key_bits=8 * len(key),
        place=place,
    )
