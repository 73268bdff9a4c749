"""Reads every sample once, and leaves out padding and stray rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.intake.inputs import TEXTS, hashed, is_recorded
from study.sca.intake.metadata import is_proven, satisfies_aes
from study.sca.intake.notes import Note, Topic
from study.sca.intake.tvla_groups import FEWEST_PER_GROUP, Members, is_interleaved
from study.sca.leakage import Fields
from study.traces.checks import scan
from study.traces.source import FIELD_NAMES, GROUP, TraceGroup, TraceSource
from study.words import counted

_MOST_STRAY = 0.01
"""More rows than this that fail AES are no accident: the others may be out of step too."""
_LEAST_FIXED_SHARE = 0.2
"""Without proof, fewer all-zero rows than this are likelier lost records than a fixed value."""


@dataclass(frozen=True)
class Cleaned:
    """The traces that remain. The arrays have a value per trace, profiling group first."""

    source: TraceSource
    fingerprint: str
    """A hash of the samples, texts and keys, by which a run knows its data again."""
    row_hashes: NDArray[np.uint64]
    """Hashes of the samples."""
    identities: NDArray[np.uint64]
    """Hashes of samples and text: coarse traces can be equal by chance, and their texts are not."""
    notes: tuple[Note, ...]
    kept: Sequence[NDArray[np.bool_]]
    """Per group, which of its original traces remain."""

    def same_rows_of(self, other: TraceSource) -> TraceSource:
        """Another cut of the same file, without the traces that were left out here."""
        pairs = zip(other.groups, self.kept, strict=True)
        return other.with_groups([each if keep.all() else each.only(keep) for each, keep in pairs])


def cleaned(source: TraceSource) -> Cleaned:
    """Leaves out traces that are flat, lack their metadata or fail AES, and notes each kind."""
    groups, hashes, notes, kept = [], [], [], []
    for role, group in zip(("profiling", "attack"), source.groups, strict=False):
        where = f" of the {role} group" if source.attack else ""
        scanned = scan(group)
        unusable = {"flat": scanned.is_flat, "with all-zero metadata": _has_blank_metadata(group)}
        keep = ~np.any(list(unusable.values()), axis=0)
        if not keep.any():
            raise InputError(
                f"every trace{where} is a flat line or has all-zero metadata. Check the export."
            )
        unusable["whose texts fail AES"] = _stray_rows(group, keep, where)
        keep = np.ones(group.count, bool)
        for cause, rows in unusable.items():
            if (dropped := rows & keep).any():
                count = counted(int(dropped.sum()), "trace")
                text = f"Left out {count}{where}, {cause}; the first is number {dropped.argmax()}."
                notes.append(Note(Topic.LEFT_OUT, text))
            keep &= ~rows
        if scanned.constant_samples and role == "profiling":
            count = counted(scanned.constant_samples, "constant sample")
            notes.append(Note(Topic.SAMPLES, f"{count} will count as 0."))
        groups.append(group if keep.all() else group.only(keep))
        kept.append(keep)
        hashes.append(scanned.row_hashes[keep])
    row_hashes = np.concatenate(hashes)
    digest = hashlib.sha256(row_hashes.data)
    for group in groups:
        for name in sorted(group.fields.keys() & FIELD_NAMES):
            digest.update(name.encode() + group.fields[name].tobytes())
    shared = [name for name in TEXTS if all(name in group.fields for group in groups)]
    texts = ([group.fields[name] for name in shared[:1]] for group in groups)
    identities = np.concatenate(list(map(hashed, hashes, texts)))
    remaining, fingerprint = source.with_groups(groups), digest.hexdigest()[:16]
    return Cleaned(remaining, fingerprint, row_hashes, identities, tuple(notes), kept)


def _has_blank_metadata(group: TraceGroup) -> NDArray[np.bool_]:
    """A text or key that is all zero in some rows only was not recorded there.

    The exception is the fixed value of a t-test's capture, which is often zero.
    """
    is_blank = np.zeros(group.count, bool)
    for name in group.fields.keys() & FIELD_NAMES:
        is_zero = np.asarray(~group.fields[name].any(axis=1))
        if not is_zero.all():
            is_blank |= is_zero & ~_is_fixed_zero(group.fields, name, is_zero)
    return is_blank


def _is_fixed_zero(fields: Fields, name: str, is_zero: Members) -> Members:
    """Per trace, whether zero in this field is the value that the device was really given."""
    none = np.zeros_like(is_zero)
    if is_zero.sum() < max(FEWEST_PER_GROUP, _MOST_STRAY * len(is_zero)):
        return none
    if is_proven(fields):
        return is_zero & satisfies_aes(fields)
    if GROUP in fields and any((is_zero == (fields[GROUP][:, 0] == each)).all() for each in (0, 1)):
        return is_zero
    recorded = (each for each in FIELD_NAMES if each != name and is_recorded(fields, each))
    beside = [fields[each][is_zero] for each in recorded]
    if name == "key":  # beside just one other key, zeros are gaps in its record
        is_plausible = bool(np.ptp(fields[name][~is_zero], axis=0).any())
    else:  # one text under one key has one reply
        is_plausible = all((values == values[0]).all() for values in beside)
    is_plausible &= all(values.any() for values in beside)
    is_common = is_zero.mean() >= _LEAST_FIXED_SHARE
    # Padding comes in a block, and a t-test's groups are mixed.
    return is_zero if is_plausible and is_common and is_interleaved(is_zero) else none


def _stray_rows(group: TraceGroup, usable: NDArray[np.bool_], where: str) -> NDArray[np.bool_]:
    """The few traces whose texts fail AES, in a group where the others satisfy it."""
    if not is_proven(group.fields):
        return np.zeros(group.count, bool)
    stray = usable & ~satisfies_aes(group.fields)
    if stray.sum() > _MOST_STRAY * usable.sum():
        raise InputError(
            f"in {stray.sum():,} traces{where}, from number {stray.argmax()} on, the ciphertext is "
            "not AES of the plaintext under the key. The key changed, or the texts slipped: "
            "mend or remove those traces."
        )
    return stray
