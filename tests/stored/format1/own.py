"""The user's code of the run own_code, whose study.json holds its fingerprint."""

import numpy as np
from torch import nn

from study.sca.aes import INVERSE_SBOX, SHIFT_ROWS, round_keys


def build(samples, classes, width):
    return nn.Sequential(nn.Linear(samples, width), nn.ELU(), nn.Linear(width, classes))


def labels(fields, byte, guess):
    texts = fields["ciphertext"]
    return np.bitwise_count(INVERSE_SBOX[texts[:, byte] ^ guess] ^ texts[:, SHIFT_ROWS[byte]])


labels.key_byte = lambda fields, byte: round_keys(fields["key"])[-1][:, byte]
