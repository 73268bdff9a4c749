"""Labels a public data set by its publisher's key, whichever round's key the file stores."""

from dataclasses import replace

import numpy as np

from study.errors import InputError
from study.sca.aes import round_keys
from study.sca.intake.inputs import TEXTS, is_recorded
from study.sca.intake.metadata import is_proven
from study.traces.source import TraceGroup

_FETCH_AGAIN = "It may be another file: delete it, and repeat the command."


def with_published_key(group: TraceGroup, key: bytes) -> TraceGroup:
    """Checks the master key against the texts or, if one is missing, against the stored key."""
    master = np.frombuffer(key, np.uint8)
    fields = {**group.fields, "key": np.broadcast_to(master, (group.count, len(master)))}
    if all(is_recorded(fields, name) for name in TEXTS):
        if not is_proven(fields):
            raise InputError(
                "its ciphertexts are not AES-128 of its plaintexts under the publisher's key,"
                f" {key.hex()}, so the labels would be wrong. {_FETCH_AGAIN} If only the plaintexts"
                " are at fault, add --field plaintext=none."
            )
    elif "key" in group.fields:
        stored = {row.tobytes() for row in group.fields["key"] if row.any()}
        if stored - {key, round_keys(master)[-1].tobytes()}:
            raise InputError(
                f"it stores a key that is neither the publisher's, {key.hex()}, nor its last round"
                f" key. {_FETCH_AGAIN} To use the publisher's all the same, add --field key=none."
            )
    return replace(group, fields=fields)
