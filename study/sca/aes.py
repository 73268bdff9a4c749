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
        word = words[-1]
        if index % length == 0:
            word = SBOX[np.roll(word, -1, axis=-1)]
            word[..., 0] ^= _ROUND_CONSTANTS[index // length - 1]
        elif length == 8 and index % length == 4:
            word = SBOX[word]
        words.append(words[index - length] ^ word)
    return [np.concatenate(words[first : first + 4], axis=-1) for first in range(0, len(words), 4)]


def master_key(last_round_key: Bytes) -> Bytes:
    """The key schedule of AES-128, backwards.

    >>> last = np.frombuffer(bytes.fromhex("d014f9a8c9ee2589e13f0cc8b6630ca6"), np.uint8)
    >>> master_key(last).tobytes().hex()
    '2b7e151628aed2a6abf7158809cf4f3c'
    """
    words = last_round_key.reshape(*last_round_key.shape[:-1], 4, 4).copy()
    for constant in reversed(_ROUND_CONSTANTS):
        words[..., 1:, :] ^= words[..., :-1, :].copy()
        words[..., 0, :] ^= SBOX[np.roll(words[..., 3, :], -1, axis=-1)]
        words[..., 0, 0] ^= constant
    return words.reshape(last_round_key.shape)


def encrypt(plaintext: Bytes, key: Bytes) -> Bytes:
    first, *middle, last = round_keys(key)
    state = plaintext ^ first
    for round_key in middle:
        state = _mix_columns(SBOX[state[..., SHIFT_ROWS]]) ^ round_key
    ciphertext: Bytes = SBOX[state[..., SHIFT_ROWS]] ^ last
    return ciphertext


def _mix_columns(state: Bytes) -> Bytes:
    columns = state.reshape(*state.shape[:-1], 4, 4)
    total = np.bitwise_xor.reduce(columns, axis=-1, keepdims=True)
    mixed: Bytes = columns ^ total ^ _double(columns ^ np.roll(columns, -1, axis=-1))
    return mixed.reshape(state.shape)
