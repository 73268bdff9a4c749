"""Opens what --data names, cuts its window, and drops its padding."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError, unknown_name
from study.intake.metadata import completed
from study.intake.options import ReadOptions
from study.traces.catalogue import CATALOGUE, PublicDataset, fetch
from study.traces.checks import scan
from study.traces.formats import open_traces, reading
from study.traces.source import FIELD_NAMES, TraceGroup, TraceSource
from study.words import counted

_MEMORY_SHARE = 0.7


@dataclass(frozen=True)
class Opened:
    """No sample has been read yet."""

    source: TraceSource
    window: tuple[int, int]
    stored_samples: int
    public: PublicDataset | None


@dataclass(frozen=True)
class Cleaned:
    """Traces without padding. The arrays have a value per trace, profiling group first."""

    source: TraceSource
    fingerprint: str
    row_hashes: NDArray[np.uint64]
    identities: NDArray[np.uint64]
    """Of samples and text: coarse traces can be equal by chance, and their texts are not."""
    notes: tuple[str, ...]


def open_data(data: Path, options: ReadOptions) -> Opened:
    source, public = _open(data, options)
    if options.attack_data:
        second, _ = _open(options.attack_data, options)
        name, inventory = (
            f"{source.name} and {second.name}",
            f"{source.inventory}; {second.inventory}",
        )
        source = TraceSource(name, source.profiling, second.groups[-1], inventory)
    if options.attack_key and source.attack is None:
        raise InputError("--attack-key needs --attack-data, or a file with an attack group.")
    with reading(source.name):
        # --key serves the attack traces too, unless they have their own.
        attack_has_key = (
            source.attack is not None
            and "key" in source.attack.fields
            and source.attack.fields["key"].any()
        )
        keys = [
            (options.key, "--key"),
            (options.attack_key or (None if attack_has_key else options.key), "--attack-key"),
        ]
        groups = [completed(group, *key) for group, key in zip(source.groups, keys, strict=False)]
        window = _window(groups, options)
    groups = [group.window(*window, options.average or 1) for group in groups]
    return Opened(source.with_groups(groups), window, source.profiling.samples, public)


def check_fits_in_memory(source: TraceSource) -> None:
    needed = sum(group.count * group.samples * group.dtype.itemsize for group in source.groups)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > _MEMORY_SHARE * memory:
        raise InputError(
            f"its traces take {needed / 1e9:.1f} GB, over {_MEMORY_SHARE:.0%} of this machine's "
            "memory. Give --window START:STOP or --average N; `analyze.py traces` finds a window."
        )


def cleaned(source: TraceSource) -> Cleaned:
    """Reads every sample once."""
    groups, hashes, notes = [], [], []
    for role, group in zip(("profiling", "attack"), source.groups, strict=False):
        scanned = scan(group)
        is_blank = _has_blank_metadata(group) & ~scanned.is_flat
        keep = ~(scanned.is_flat | is_blank)
        where = f" of the {role} group" if source.attack else ""
        if not keep.any():
            raise InputError(
                f"every trace{where} is a flat line or has all-zero metadata. Check the export."
            )
        for dropped, cause in ((scanned.is_flat, "flat"), (is_blank, "with all-zero metadata")):
            if dropped.any():
                notes.append(
                    f"Left out {counted(int(dropped.sum()), 'trace')}{where}, {cause}; the first is"
                    f" number {dropped.argmax()}."
                )
        if scanned.constant_samples and role == "profiling":
            notes.append(f"{counted(scanned.constant_samples, 'constant sample')} will count as 0.")
        groups.append(group if keep.all() else group.only(keep))
        hashes.append(scanned.row_hashes[keep])
    digest = hashlib.sha256(np.concatenate(hashes).data)
    for group in groups:
        for name in sorted(group.fields.keys() & FIELD_NAMES):
            digest.update(name.encode() + group.fields[name].tobytes())
    identities = np.concatenate(
        [_identities(*pair, groups) for pair in zip(groups, hashes, strict=True)]
    )
    return Cleaned(
        source.with_groups(groups),
        digest.hexdigest()[:16],
        np.concatenate(hashes),
        identities,
        tuple(notes),
    )


def _open(data: Path, options: ReadOptions) -> tuple[TraceSource, PublicDataset | None]:
    if data.exists() or data.suffix or len(data.parts) > 1:
        return open_traces(data, options.choices), None
    if data.name not in CATALOGUE:
        raise InputError(
            f"{data} is no file or folder, and an {unknown_name('data set', data.name, CATALOGUE)}"
        )
    public = CATALOGUE[data.name]
    source = replace(open_traces(fetch(public), options.choices), name=data.name)
    if public.profiling and source.attack:
        whole = source.profiling.followed_by(source.attack)
        source = source.with_groups(
            [whole.part(0, public.profiling), whole.part(public.profiling, whole.count)]
        )
    return source, public


def _window(groups: list[TraceGroup], options: ReadOptions) -> tuple[int, int]:
    lengths = [group.samples for group in groups]
    start, stop = options.window or (0, None)
    if stop is None and len(set(lengths)) > 1:
        raise InputError(
            f"profiling traces have {lengths[0]:,} samples and attack traces {lengths[1]:,}. If"
            " they start at the same moment, give a --window that both have."
        )
    stop = lengths[0] if stop is None else stop
    if not start < stop <= min(lengths):
        raise InputError(
            f"--window {start}:{stop} is empty, or goes beyond its {min(lengths):,} samples."
        )
    if stop - start < (options.average or 1):
        raise InputError(
            f"--average {options.average} is more than the window's {stop - start} samples."
        )
    return start, stop


def _has_blank_metadata(group: TraceGroup) -> NDArray[np.bool_]:
    """A zero plaintext may have been chosen; a zero ciphertext or key beside it was not."""
    recorded = [
        group.fields[name]
        for name in FIELD_NAMES
        if name in group.fields and group.fields[name].any()
    ]
    if len(recorded) < 2:
        return np.zeros(group.count, bool)
    is_blank: NDArray[np.bool_] = np.sum([~values.any(axis=1) for values in recorded], axis=0) >= 2
    return is_blank


def _identities(
    group: TraceGroup, hashes: NDArray[np.uint64], groups: list[TraceGroup]
) -> NDArray[np.uint64]:
    shared = [name for name in FIELD_NAMES[:2] if all(name in each.fields for each in groups)]
    for column in (column for name in shared[:1] for column in group.fields[name].T):
        hashes = hashes * np.uint64(257) + column
    return hashes
