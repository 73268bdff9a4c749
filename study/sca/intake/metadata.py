"""Completes and checks texts, keys and labels. A silent mislabel looks like a safe device."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.aes import BLOCK, KEY_LENGTHS, Bytes, encrypt
from study.sca.intake.inputs import TEXTS, is_recorded
from study.sca.intake.notes import Note, Topic
from study.sca.leakage import AesTarget, Fields, Leakage, is_identity, swap_texts
from study.traces.source import FIELD_NAMES, TraceGroup, TraceSource

_CHECKED_ROWS = 256
_ROWS_PER_STEP = 1 << 16


def completed(group: TraceGroup, key: bytes | None, option: str) -> TraceGroup:
    """The group with the key that `option` gave, and with its unnamed `data` split into fields.

    `data` is split only into an order of plaintext, ciphertext and key that satisfies AES.
    """
    fields = dict(group.fields)
    if key is not None:
        given = np.broadcast_to(np.frombuffer(key, np.uint8), (group.count, len(key)))
        stored = fields.get("key", given)
        stored = stored[stored.any(axis=1)]
        if len(stored) and (stored.shape[1] != len(key) or (stored != given[0]).any()):
            raise InputError(
                f"it stores a key, and {option} differs from it. Leave out {option}, or add --field"
                " key=none."
            )
        # Rows whose stored key is blank stay so, and are left out later.
        fields["key"] = fields["key"] if len(stored) and "key" in fields else given
    if "data" in fields and not any(name in fields for name in TEXTS):
        blob = fields["data"]
        blocks = [blob[:, end - BLOCK : end] for end in range(BLOCK, blob.shape[1] + 1, BLOCK)]
        missing = [name for name in FIELD_NAMES if name not in fields]
        layouts = (
            fields | dict(zip(missing, order, strict=True))
            for order in permutations(blocks[:4], len(missing))
        )
        fields = next((layout for layout in layouts if is_proven(layout)), fields)
    return replace(group, fields=fields)


def with_key_of(profiling: TraceGroup, attack: TraceGroup) -> TraceGroup:
    """Attack traces without a key take the profiling key only if AES proves it to be theirs."""
    if "key" not in profiling.fields or is_recorded(attack.fields, "key"):
        return attack
    keyed = completed(attack, profiling.fields["key"][-1].tobytes(), "--key")
    return keyed if is_proven(keyed.fields) else attack


def satisfies_aes(fields: Fields) -> NDArray[np.bool_]:
    """Per trace, whether its ciphertext is AES of its plaintext under its key."""
    plaintext, ciphertext, key = (fields[name] for name in FIELD_NAMES)
    return np.asarray((_encrypted(plaintext, key) == ciphertext).all(axis=1))


def with_ciphertext(group: TraceGroup) -> TraceGroup:
    """Computes it if the file has only plaintext and key: an attacker would see it."""
    fields = group.fields
    can_encrypt = _has_aes_length(fields, "plaintext", "key") and is_recorded(fields, "plaintext")
    if is_recorded(fields, "ciphertext") or not can_encrypt:
        return group
    computed = _encrypted(fields["plaintext"], fields["key"])
    return replace(group, fields={**fields, "ciphertext": computed})


def _encrypted(plaintext: Bytes, key: Bytes) -> Bytes:
    parts = (slice(start, start + _ROWS_PER_STEP) for start in range(0, len(key), _ROWS_PER_STEP))
    return np.concatenate([encrypt(plaintext[rows], key[rows]) for rows in parts])


def is_proven(fields: Fields) -> bool:
    """Whether AES holds for some traces, which luck cannot bring about."""
    return _can_prove(fields) and bool(satisfies_aes(_some_rows(fields)).any())


def is_decryption(fields: Fields) -> bool:
    """Whether AES holds only with the texts the other way round: files name the input plaintext."""
    return not is_proven(fields) and is_proven(swap_texts(fields))


def swapped(group: TraceGroup) -> TraceGroup:
    return replace(group, fields=swap_texts(group.fields))


def any_target(fields: Fields) -> AesTarget:
    """A target that these fields should allow, for `check_aes_fields` where none was named."""
    only_ciphertext = "ciphertext" in fields and not is_recorded(fields, "plaintext")
    return AesTarget(Leakage.HD if only_ciphertext else Leakage.HW, 0)


def key_bits(fields: Fields) -> int | None:
    """Of an AES key."""
    return 8 * fields["key"].shape[1] if _has_aes_length(fields, "key") else None


def check_aes_fields(source: TraceSource, target: AesTarget) -> None:
    """Refuses a file that lacks the target's text or the key, or whose key cannot be right."""
    for group, option in zip(source.groups, ("--key", "--attack-key"), strict=False):
        whose = "its" if group is source.profiling else "the attack traces'"
        for name in (target.text_field, "key"):
            if name not in group.fields:
                blob = f" (NAME:0:{BLOCK} takes some of its bytes)"
                hint = blob if "data" in group.fields else ""
                fix = f"Give it with {option} HEX, or name" if name == "key" else "Name"
                raise InputError(
                    f"{target.leakage} labels need {whose} {name}, and none was found. {fix} its"
                    f" array with --field {name}=NAME{hint}. The file holds: {source.inventory}."
                )
            if not _has_aes_length(group.fields, name):
                wanted = "16, 24 or 32" if name == "key" else BLOCK
                raise InputError(
                    f"{whose} {name} has {group.fields[name].shape[1]} bytes, and AES has {wanted}."
                    " To study another cipher, give --labels."
                )
        if is_proven(group.fields):
            continue
        if _can_prove(group.fields):
            raise InputError(
                f"{whose} ciphertexts are not AES of the plaintexts under the key, so the"
                " labels would be wrong. Check that the key is the master key, and that each row's"
                " two texts belong together."
            )
        if not group.fields["key"].any():
            raise InputError(
                f"{whose} key is all zero, like a placeholder. Give the real one with {option} or,"
                " if this is it, store both plaintext and ciphertext, which prove it."
            )


def labelled_byte(group: TraceGroup) -> int | None:
    """The key byte whose labels the file stores. Refuses labels that cast doubt on the key."""
    if "labels" not in group.fields:
        return None
    fields = _some_rows(group.fields)
    stored = fields["labels"]
    for leakage in Leakage:
        # Files store a Hamming weight, or the value that it is the weight of.
        forms = np.hstack([stored] if is_identity(leakage) else [stored, np.bitwise_count(stored)])
        for target in (AesTarget(leakage, byte) for byte in range(BLOCK)):
            if not has_aes_fields(fields, target):
                continue
            if (forms == target.true_labels(fields)[:, None]).mean(axis=0).max() > 0.9:
                return target.byte if stored.shape[1] == 1 else None
    if is_proven(group.fields):
        return None
    raise InputError(
        "its stored labels match ours for no key byte and leakage model, so its key or texts may be"
        " wrong. If they label something else, pass them over with --field labels=none."
    )


def key_notes(source: TraceSource) -> list[Note]:
    """A warning if neither AES nor stored labels can show that the key is right."""
    if all(is_proven(group.fields) or "labels" in group.fields for group in source.groups):
        return []
    cause = "The key cannot be verified: that takes both texts, or labels."
    return [Note(Topic.KEY, f"{cause} A wrong one looks like no leakage.")]


def has_aes_fields(fields: Fields, target: AesTarget) -> bool:
    return _has_aes_length(fields, "key", target.text_field)


def _has_aes_length(fields: Fields, *names: str) -> bool:
    return all(
        name in fields and fields[name].shape[1] in (KEY_LENGTHS if name == "key" else [BLOCK])
        for name in names
    )


def _can_prove(fields: Fields) -> bool:
    """Whether there is a key and both texts, on which to try AES."""
    return _has_aes_length(fields, *FIELD_NAMES) and all(
        is_recorded(fields, name) for name in TEXTS
    )


def _some_rows(fields: Fields) -> Fields:
    """Some rows from all over the file, without padding."""
    texts = [fields[name] for name in TEXTS if name in fields]
    rows = np.flatnonzero(np.any([text.any(axis=1) for text in texts], axis=0))
    rows = rows[:: len(rows) // _CHECKED_ROWS + 1]
    return {name: values[rows] for name, values in fields.items()}
