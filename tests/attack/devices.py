"""Simulated acquisitions on which, by default, every key byte leaks."""

import numpy as np

from study.sca.aes import encrypt
from study.sca.leakage import AesTarget, Leakage

KEY = np.frombuffer(bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c"), np.uint8)
OTHER_KEY = KEY[::-1].copy()
SPACING = 30


def acquisition(count, leakage="hw", key=KEY, seed=0, noise=1.0, leaking=range(16)):
    """Byte j leaks at sample 15 + 30 j. `leakage` may also be "text" or "none"."""
    rng = np.random.default_rng(seed)
    plaintext = rng.integers(256, size=(count, 16), dtype=np.uint8)
    keys = np.tile(key, (count, 1))
    fields = {"plaintext": plaintext, "ciphertext": encrypt(plaintext, keys), "key": keys}
    traces = rng.normal(0, noise, (count, 16 * SPACING)).astype(np.float32)
    for byte in leaking:
        centre = SPACING // 2 + SPACING * byte
        if leakage == "text":
            traces[:, centre : centre + 8] += 4 * np.unpackbits(plaintext[:, [byte]], axis=1)
        elif leakage != "none":
            traces[:, centre] += AesTarget(Leakage(leakage), byte).true_labels(fields)
    return {"traces": traces, **fields}


def save(path, arrays, without=()):
    np.savez(path, **{name: values for name, values in arrays.items() if name not in without})
    return path
