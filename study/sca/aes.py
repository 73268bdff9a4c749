"""AES on arrays of blocks (FIPS-197). The last axis holds a block's 16 bytes."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

BLOCK = 16
KEY_LENGTHS = (16, 24, 32)
_ROUND_CONSTANTS = (0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1B, 0x36)
SHIFT_ROWS = (5 * np.arange(BLOCK)) % BLOCK
"""Byte j after ShiftRows is byte SHIFT_ROWS[j] before it."""


def _double(values: Bytes) -> Bytes:
    """Multiplication by x in GF(2^8)."""
    return np.asarray((values << 1) ^ ((values >> 7) * 0x1B), np.uint8)


def _make_sbox() -> Bytes:
    powers_of_three = np.ones(255, np.uint8)
    for exponent in range(1, 255):
        previous = powers_of_three[exponent - 1 : exponent]
        powers_of_three[exponent] = (previous ^ _double(previous))[0]
    inverse = np.zeros(256, np.uint8)
    inverse[powers_of_three] = powers_of_three[-np.arange(255) % 255]
    sbox = inverse ^ 0x63
    for bits in range(1, 5):
        sbox ^= (inverse << bits) | (inverse >> (8 - bits))
    return sbox.astype(np.uint8)


SBOX = _make_sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)


def round_keys(key: Bytes) -> list[Bytes]:
    """The 11, 13 or 15 round keys of a key of 16, 24 or 32 bytes.

    >>> key = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
    >>> round_keys(key)[-1].tobytes().hex()
    'd014f9a8c9ee2589e13f0cc8b6630ca6'
    """
    length = key.shape[-1] // 4
    words = list(np.moveaxis(key.reshape(*key.shape[:-1], length, 4), -2, 0))
    for index in range(length, 4 * (length + 7)):
        words.append(words[index - length] ^ _scheduled(words[-1], index, length))
    return [np.concatenate(words[first : first + 4], axis=-1) for first in range(0, len(words), 4)]


def _scheduled(previous: Bytes, index: int, length: int) -> Bytes:
    """What word `index` of the key schedule takes from the word before it."""
    if index % length == 0:
        word: Bytes = SBOX[np.roll(previous, -1, axis=-1)]
        word[..., 0] ^= _ROUND_CONSTANTS[index // length - 1]
        return word
    return SBOX[previous] if length == 8 and index % length == 4 else previous


def master_key(schedule_end: Bytes) -> Bytes:
    """The key schedule backwards, from its last 16, 24 or 32 bytes: as many as the key has.

    >>> last = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)
    >>> master_key(last).tobytes().hex()
    '2b7e151628aed2a6abf7158809cf4f3c'
    """
    length = schedule_end.shape[-1] // 4
    words = np.split(schedule_end, length, axis=-1)
    for index in reversed(range(length, 4 * (length + 7))):
        last = words.pop()
        words.insert(0, last ^ _scheduled(words[-1], index, length))
    return np.concatenate(words, axis=-1)


def encrypt(plaintext: Bytes, key: Bytes) -> Bytes:
    first, *middle, last = round_keys(key)
    state = plaintext ^ first
    for round_key in middle:
        state = mix_columns(SBOX[state[..., SHIFT_ROWS]]) ^ round_key
    ciphertext: Bytes = SBOX[state[..., SHIFT_ROWS]] ^ last
    return ciphertext


def mix_columns(state: Bytes) -> Bytes:
    columns = state.reshape(*state.shape[:-1], -1, 4)
    total = np.bitwise_xor.reduce(columns, axis=-1, keepdims=True)
    mixed: Bytes = columns ^ total ^ _double(columns ^ np.roll(columns, -1, axis=-1))
    return mixed.reshape(state.shape)
