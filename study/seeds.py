"""Seeds that depend on what is being drawn, never on the order of work."""

import hashlib
import json


def stable_seed(purpose: str, *parts: int | str) -> int:
    """A 63-bit hash that is the same in every process and release.

    >>> stable_seed("weights", 0, "cnn_id", 7) == stable_seed("weights", 0, "cnn_id", 7)
    True
    """
    digest = hashlib.sha256(json.dumps([purpose, *parts]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
