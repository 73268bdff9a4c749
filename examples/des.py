"""Labels for the first round of DES (FIPS 46-3): eight S-boxes, each under six bits of the key.

python run_study.py --data des.npz --space mlp_hw --labels examples/des.py:sbox_weight --byte all

The file has plaintexts and a key of 8 bytes. `byte` is the S-box, from 0 to 7.
"""

import numpy as np

from study.sca.aes import Bytes
from study.sca.leakage import Fields

# The standard's tables. They number a block's bits from 1, the highest bit of its first byte.
IP = np.add.outer([58, 60, 62, 64, 57, 59, 61, 63], -8 * np.arange(8)).ravel()
E = np.add.outer(4 * np.arange(8), np.arange(-1, 5)).ravel() % 32 + 1
PC1 = np.r_[57:0:-8, 58:0:-8, 59:0:-8, 60:35:-8, 63:0:-8, 62:0:-8, 61:0:-8, 28:0:-8]
PC2 = np.array(
    [
        *(14, 17, 11, 24, 1, 5, 3, 28, 15, 6, 21, 10, 23, 19, 12, 4, 26, 8, 16, 7, 27, 20, 13, 2),
        *(41, 52, 31, 37, 47, 55, 30, 40, 51, 45, 33, 48),
        *(44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32),
    ]
)
_SBOX_ROWS = """
    e4d12fb83a6c5907 0f74e2d1a6cb9538 41e8d62bfc973a50 fc8249175b3ea06d
    f18e6b34972dc05a 3d47f28ec01a69b5 0e7ba4d158c6932f d8a13f42b67c05e9
    a09e63f51dc7b428 d709346a285ecbf1 d6498f30b12c5ae7 1ad069874fe3b52c
    7de3069a1285bc4f d8b56f03472c1ae9 a690cb7df13e5284 3f06a1d8945bc72e
    2c417ab6853fd0e9 eb2c47d150fa3986 421bad78f9c5630e b8c71e2d6f09a453
    c1af92680d34e75b af427c9561de0b38 9ef528c3704a1db6 432c95fabe17608d
    4b2ef08d3c975a61 d0b7491ae35c2f86 14bdc37eaf680592 6bd814a7950fe23c
    d2846fb1a93e50c7 1fd8a374c56b0e92 7b419ce206adf358 21e74a8dfc90356b
"""
SBOXES = np.array([[int(digit, 16) for digit in row] for row in _SBOX_ROWS.split()], np.uint8)
SBOXES = SBOXES.reshape(8, 4, 16)

# Per S-box, the six bits of the plaintext and of the key that meet in the first round.
_TEXT_BITS = IP[32:][E - 1].reshape(8, 6)
_KEY_BITS = np.roll(PC1.reshape(2, 28), -1, axis=1).ravel()[PC2 - 1].reshape(8, 6)


def _six_bits(blocks: Bytes, numbers: np.ndarray) -> Bytes:
    bits = blocks[:, (numbers - 1) // 8] >> (-numbers % 8) & 1
    return (bits @ [32, 16, 8, 4, 2, 1]).astype(np.uint8)


def subkey(fields: Fields, byte: int) -> Bytes:
    """The six bits of the first round key that enter one S-box."""
    return _six_bits(fields["key"], _KEY_BITS[byte])


def sbox_output(fields: Fields, byte: int, guess: Bytes) -> Bytes:
    """The S-box's four bits. The outer bits of its input pick the row, and the inner the column."""
    keyed = _six_bits(fields["plaintext"], _TEXT_BITS[byte]) ^ guess
    return SBOXES[byte, keyed >> 4 & 2 | keyed & 1, keyed >> 1 & 15]


def sbox_weight(fields: Fields, byte: int, guess: Bytes) -> Bytes:
    """The Hamming weight of the S-box's output."""
    return np.bitwise_count(sbox_output(fields, byte, guess))


for labels in (sbox_output, sbox_weight):
    labels.key_byte, labels.guesses, labels.key_parts = subkey, 64, 8
