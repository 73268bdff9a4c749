"""Labels of your own. Each function labels every trace as if its key byte were `guess`.

python run_study.py --space mlp_hw --labels examples/labels.py:sbox_bit
"""

import numpy as np

from study.sca.aes import INVERSE_SBOX, SBOX, Bytes, round_keys
from study.sca.leakage import Fields


def sbox_bit(fields: Fields, byte: int, guess: Bytes) -> Bytes:
    """The lowest bit of the first round's S-box output."""
    return SBOX[fields["plaintext"][:, byte] ^ guess] & 1


def decryption_weight(fields: Fields, byte: int, guess: Bytes) -> Bytes:
    """The Hamming weight of the first inverse S-box output of a decryption."""
    return np.bitwise_count(INVERSE_SBOX[fields["ciphertext"][:, byte] ^ guess])


# A decryption starts with the last round key, and the file stores the master key.
decryption_weight.key_byte = lambda fields, byte: round_keys(fields["key"])[-1][:, byte]
