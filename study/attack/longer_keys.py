"""AES-192 and AES-256: one round gives 128 bits, and the round next to it gives the rest."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import (
    BLOCK,
    INVERSE_SBOX,
    KEY_LENGTHS,
    SBOX,
    SHIFT_ROWS,
    Bytes,
    master_key,
    mix_columns,
)
from study.sca.leakage import MASTER_KEY, Fields, Secret
from study.sca.metrics.key_rank import likeliest_keys


def next_texts(secret: Secret, fields: Fields, round_key: Bytes) -> Fields:
    """Texts that make the round next to `secret`'s look like that round itself.

    After the first round, they meet the second round key. Before the last, they are taken back
    through MixColumns, and so meet InvMixColumns of that round's key.
    """
    if secret is MASTER_KEY:
        return {"plaintext": mix_columns(SBOX[fields["plaintext"] ^ round_key][:, SHIFT_ROWS])}
    state = INVERSE_SBOX[fields["ciphertext"] ^ round_key][:, np.argsort(SHIFT_ROWS)]
    # MixColumns has order four.
    return {"ciphertext": mix_columns(mix_columns(mix_columns(state)))}


def candidate_keys(
    secret: Secret, round_key: Bytes, totals: NDArray[np.float64], count: int
) -> Iterator[Bytes]:
    """The likeliest keys of 192 and then of 256 bits. `totals` are of an attack on `next_texts`."""
    for more in (length - BLOCK for length in KEY_LENGTHS[1:]):
        values = likeliest_keys(totals[:more] if secret is MASTER_KEY else totals[-more:], count)
        known = np.broadcast_to(round_key, (len(values), BLOCK))
        if secret is MASTER_KEY:
            yield np.hstack([known, values])
        else:
            yield master_key(np.hstack([mix_columns(values), known]))
