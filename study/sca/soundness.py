"""Refuses traces on which a leaking device would look safe, or a safe one broken."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.aes import BLOCK, encrypt
from study.sca.leakage import AesTarget, Target
from study.sca.measurements import Measurements
from study.traces.checks import identities, scan
from study.traces.source import TraceGroup, TraceSource

_CIPHER_CHECKS = 64
_MOST_FLAT = 0.1
"""A few padding rows do no harm."""
_FEWEST_INPUTS = 32
"""With fewer S-box inputs, not even a perfect model leads by more than luck could."""


@dataclass(frozen=True)
class Content:
    """Per trace of a file, profiling group first."""

    fingerprint: str
    row_hashes: NDArray[np.uint64]
    identities: NDArray[np.uint64]
    is_flat: NDArray[np.bool_]


def read_content(source: TraceSource) -> Content:
    groups = source.groups
    if groups[-1].samples != groups[0].samples:
        raise InputError(
            f"profiling traces have {groups[0].samples:,} samples and attack traces "
            f"{groups[-1].samples:,}. They must have the same."
        )
    scans = [scan(group) for group in groups]
    hashes = np.concatenate([each.row_hashes for each in scans])
    digest = hashlib.sha256(hashes.data)
    for group in groups:
        for name in sorted(group.fields):
            digest.update(name.encode() + group.fields[name].tobytes())
    return Content(
        digest.hexdigest()[:16],
        hashes,
        np.concatenate([identities(*pair) for pair in zip(groups, scans, strict=True)]),
        np.concatenate([each.is_flat for each in scans]),
    )


def check_split(content: Content, split: Measurements, attack_start: int) -> None:
    """`attack_start` is the first attack trace's place in `content`."""
    sets = split.sets
    attack = attack_start + np.arange(sets.total)
    parts = {"the profiling traces": np.arange(split.profiling.count)}
    parts |= {f"attack set {index + 1}": attack[sets.rows(index)] for index in range(sets.sets)}
    for name, rows in parts.items():
        flat = rows[content.is_flat[rows]]
        if len(rows) > 1 and np.ptp(content.row_hashes[rows]) == 0:
            raise InputError(
                f"{name}: all traces are identical, so nothing can leak. Check the export."
            )
        if len(flat) > _MOST_FLAT * len(rows):
            raise InputError(
                f"{name}: {len(flat):,} of {len(rows):,} traces are a flat line, from trace "
                f"{flat[0]} on, as after an aborted capture. Remove them."
            )
    _check_apart(content, "attack", attack, "profiling", np.arange(attack_start))
    if sets.sets > 1:
        confirmation, selection = attack[sets.confirmation_rows], attack[sets.selection_rows]
        _check_apart(content, "confirmation", confirmation, "selection", selection)


def check_texts(split: Measurements, target: Target) -> None:
    inputs = target.keyed_bytes(split.attack.fields)
    for rows in (split.sets.selection_rows, split.sets.confirmation_rows):
        distinct = len(np.unique(inputs[rows]))
        if distinct < min(_FEWEST_INPUTS, len(inputs[rows]) / 2):
            raise InputError(
                f"the attacked text byte takes only {distinct} value(s) in {len(inputs[rows]):,} "
                f"attack traces. It takes {_FEWEST_INPUTS} to tell the key from luck: check the "
                "export, choose another --byte, or measure with random texts."
            )
    if np.ptp(target.true_labels(split.profiling.fields)) == 0:
        raise InputError(
            "all profiling traces have the same label, so there is nothing to learn. Check the"
            " texts."
        )


def check_aes_fields(source: TraceSource, target: AesTarget) -> None:
    """Refuses metadata that would give wrong labels."""
    for group in source.groups:
        for name in ("key", target.text_field):
            if name not in group.fields:
                raise InputError(
                    f"{target.leakage} labels need the {name} of each trace. Found: "
                    f"{', '.join(group.fields) or 'no plaintext, ciphertext or key'}."
                )
            if (width := group.fields[name].shape[1]) != BLOCK:
                raise InputError(
                    f"its {name} has {width} bytes, and AES-128 has {BLOCK}. For another cipher, "
                    "give --labels."
                )
        _check_key(group)


def _check_apart(
    content: Content, name: str, rows: NDArray[np.int64], other_name: str, others: NDArray[np.int64]
) -> None:
    repeated = rows[
        np.isin(content.identities[rows], content.identities[others]) & ~content.is_flat[rows]
    ]
    if len(repeated):
        raise InputError(
            f"{len(repeated):,} {name} traces repeat {other_name} traces (the first is trace "
            f"{repeated[0]}), so a model could seem to find the key from memory. Remove them."
        )


def _check_key(group: TraceGroup) -> None:
    """An all-zero text is a placeholder for one that was not recorded."""
    texts = [group.fields.get(name) for name in ("plaintext", "ciphertext")]
    if any(text is None or text.shape[1] != BLOCK or not text.any() for text in texts):
        if not group.fields["key"].any():
            raise InputError(
                "its key is all zero, like a placeholder. Store the real key or, if this is it, "
                "both plaintext and ciphertext, which prove it."
            )
        return
    rows = np.linspace(0, group.count - 1, _CIPHER_CHECKS).astype(int)
    plaintext, ciphertext, key = (
        group.fields[name][rows] for name in ("plaintext", "ciphertext", "key")
    )
    if (encrypt(plaintext, key) == ciphertext).all(axis=1).mean() < 0.5:
        raise InputError(
            "its ciphertexts are not AES-128 of its plaintexts under its key, so the labels would "
            "be wrong. Check that the key is the master key, and that the texts are not swapped."
        )
