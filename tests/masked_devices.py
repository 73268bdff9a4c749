"""Masked devices whose shares are known, with the best attacker's scores on them."""

import numpy as np

from study.sca.aes import encrypt
from study.sca.leakage import BITS, AesTarget, Leakage
from study.sca.metrics.information import perceived_information

BYTE, MASK_AT, MASKED_AT = 7, 11, 30
EQUAL = np.ones(8)
_VALUES = np.arange(256)


def masked_device(
    count=4000,
    samples=40,
    noise=0.5,
    weights=(EQUAL, EQUAL),
    places=(MASK_AT, MASKED_AT),
    leakage=Leakage.ID,
    one_key=False,
    seed=0,
    masks=None,
):
    """Both shares of byte 7 leak, each in one sample. The last quarter has one key."""
    rng = np.random.default_rng(seed)
    plaintext, key, fresh = rng.integers(256, size=(3, count, 16), dtype=np.uint8)
    masks = fresh if masks is None else masks
    key[0 if one_key else count * 3 // 4 :] = key[-1]
    fields = {"plaintext": plaintext, "key": key, "ciphertext": encrypt(plaintext, key)}
    traces = rng.normal(0, noise, (count, samples)).astype(np.float32)
    shares = masks[:, BYTE], masks[:, BYTE] ^ AesTarget(leakage, BYTE).true_labels(fields)
    for share, own, place in zip(shares, weights, places, strict=True):
        traces[:, place] += BITS[share] @ own
    return {"traces": traces, "masks": masks, **fields}


def without_masks(arrays):
    return {name: values for name, values in arrays.items() if name != "masks"}


def best_information(arrays, rows, noise=0.5, weights=(EQUAL, EQUAL), places=(MASK_AT, MASKED_AT)):
    """The bits per trace of the exact likelihood, summed over all masks in the plainest way."""
    seen, (first, second) = arrays["traces"][rows][:, places], (BITS @ each for each in weights)
    likelihoods = np.zeros((len(seen), 256))
    for mask in _VALUES:
        if places[0] == places[1]:
            squares = (seen[:, :1] - first[mask] - second[mask ^ _VALUES]) ** 2
        else:
            squares = (seen[:, :1] - first[mask]) ** 2 + (seen[:, 1:] - second[mask ^ _VALUES]) ** 2
        likelihoods += np.exp(-squares / (2 * noise**2))
    labels = AesTarget(Leakage.ID, BYTE).true_labels(arrays)[rows]
    even = np.full(256, -np.log(256), np.float32)
    return perceived_information(np.log(likelihoods + 1e-30, dtype="f4"), labels, even).bits
