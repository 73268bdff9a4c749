"""Captures on which a model can lead to a key through the texts or through time."""

import numpy as np

from study.sca.aes import SBOX
from study.traces.source import TraceGroup

TRACES, PROFILING, BYTE = 4000, 3000, 2
DRIFTING = ("drift_runs", "drift_counter", "drift_sweep")
KINDS = (
    *("one_key", "two_keys", "several_keys", "two_keys_same_texts", "two_keys_more_gain"),
    *("replay", "short_replay", "fixed_against_random", *DRIFTING),
    *("sessions", "sessions_new_key"),
)
MASKED = ("masked_text", "masked_text_two_keys")
"""Texts and S-box output leak under one stored mask, which leaks too."""


def capture(kind, seed=0, leak=0.0, text=True):
    """Every plaintext byte leaks, unless `text` is false. `leak` scales the S-box output's weight.

    With two or several keys, the attack key is the hardest: a bit away from a profiling key, or
    midway between them all. In sessions, the level changes with the profiling key, and the attack
    goes on with the second key, or is a bit away from the first and at its level.
    """
    rng = np.random.default_rng([seed, (*KINDS, *MASKED).index(kind)])

    def random(*shape):
        return rng.integers(256, size=(*shape, 16), dtype=np.uint8)

    def one_bit(*shape):
        return (1 << rng.integers(8, size=(*shape, 16))).astype(np.uint8)

    plaintext, key = random(TRACES), np.tile(random(), (TRACES, 1))
    if "two_keys" in kind:
        key[:PROFILING] ^= one_bit()
    if kind == "several_keys":
        key[:PROFILING] ^= one_bit(6).repeat(PROFILING // 6, axis=0)
    if kind.startswith("sessions"):
        key[TRACES // 2 : PROFILING] = random()
        key[PROFILING:] = key[PROFILING - 1] if kind == "sessions" else key[0] ^ one_bit()
    if kind == "two_keys_same_texts":
        plaintext[PROFILING:] = plaintext[: TRACES - PROFILING]
    if kind.endswith("replay"):
        inputs = 500 if kind == "replay" else 100
        plaintext, key = (np.tile(random(inputs), (TRACES // inputs, 1)) for _ in range(2))
    if kind == "fixed_against_random":
        plaintext[rng.random(TRACES) < 0.5] = random()
    if kind == "drift_runs":
        plaintext = plaintext[: TRACES // 8].repeat(8, axis=0)
    if kind == "drift_counter":
        count = rng.integers(1 << 15) + np.arange(TRACES)
        plaintext[:] = random()
        plaintext[:, BYTE], plaintext[:, BYTE - 1] = count % 256, count // 256
    if kind == "drift_sweep":
        plaintext[:, BYTE] = np.arange(TRACES) // 4 % 256
    traces, stored = rng.normal(size=(TRACES, 26)), {}
    leaked, outputs = plaintext, SBOX[plaintext[:, BYTE] ^ key[:, BYTE]]
    if kind in MASKED:
        stored["masks"] = masks = random(TRACES)[:, :1]
        leaked, outputs, leak = plaintext ^ masks, outputs ^ masks[:, 0], 3 * leak
        traces[:, 24] += 3 * np.bitwise_count(masks[:, 0])
    if text:
        weights = np.ones(8) if seed // 2 % 2 else rng.normal(1, 1, 8)
        traces[:, :16] += np.unpackbits(leaked[..., None], axis=2) @ weights
        # The attacked byte also leaks bit by bit in half of the captures.
        traces[:, 16:24] += seed // 4 % 2 * 3 * np.unpackbits(leaked[:, [BYTE]], axis=1)
    traces[:, 25] += leak * np.bitwise_count(outputs)
    if kind in DRIFTING:
        traces += np.linspace(0, 2, TRACES)[:, None] + rng.normal(0, 0.02, traces.shape).cumsum(0)
    if kind.startswith("sessions"):
        traces[TRACES // 2 : TRACES if kind == "sessions" else PROFILING] += 3
    if kind == "two_keys_more_gain":
        traces[PROFILING:] += traces[PROFILING:] - traces.mean(axis=0)
    return {"traces": traces.astype(np.float32), "plaintext": plaintext, "key": key, **stored}


def group_of(traces, fields):
    return TraceGroup.in_memory(traces, fields)
