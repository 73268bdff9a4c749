"""ASCAD-style HDF5: groups for profiling and attack, or one set of traces at the root."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.fields import make_group, require_traces
from study.traces.source import TraceGroup, TraceSource, sliced_blocks

PROFILING_GROUP = "Profiling_traces"
ATTACK_GROUP = "Attack_traces"


def recognises(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def read(path: Path) -> TraceSource:
    with h5py.File(path, "r") as file:
        profiling, attack = _child(file, PROFILING_GROUP), _child(file, ATTACK_GROUP)
        if profiling is None:
            return TraceSource(path.name, _read_group(path, file))
        others = [
            name for name in file if file[name] != profiling and isinstance(file[name], h5py.Group)
        ]
        if attack is None and (with_traces := [name for name in others if "traces" in file[name]]):
            raise InputError(
                f"its group {with_traces[0]} would go unused. Attack traces belong in"
                f" {ATTACK_GROUP}."
            )
        attack_group = None if attack is None else _read_group(path, attack)
        return TraceSource(path.name, _read_group(path, profiling), attack_group)


def write(
    path: Path, source: TraceSource, label: Callable[[TraceGroup], NDArray[np.uint8]]
) -> None:
    """Block by block, so the traces need not fit in memory."""
    with h5py.File(path, "w") as file:
        for name, group in zip((PROFILING_GROUP, ATTACK_GROUP), source.groups, strict=False):
            traces = file.create_dataset(
                f"{name}/traces", (group.count, group.samples), group.dtype
            )
            start = 0
            for block in group.blocks():
                traces[start : start + len(block)] = block
                start += len(block)
            metadata = np.empty(group.count, [(field, np.uint8, 16) for field in group.fields])
            for field, values in group.fields.items():
                metadata[field] = values
            file[f"{name}/metadata"] = metadata
            file[f"{name}/labels"] = label(group)


def _child(group: h5py.Group, name: str) -> Any:
    return next((group[each] for each in group if each.lower() == name.lower()), None)


def _read_group(path: Path, group: Any) -> TraceGroup:
    traces = group[require_traces(list(group))] if isinstance(group, h5py.Group) else None
    if not isinstance(traces, h5py.Dataset):
        raise InputError(f"{group.name} must be a group with a dataset named 'traces'.")
    location = traces.name

    def read_blocks(start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        with h5py.File(path, "r") as file:
            yield from sliced_blocks(file[location], start, stop, rows)

    metadata = _child(group, "metadata")
    fields = group if metadata is None else metadata
    names = list(fields) if isinstance(fields, h5py.Group) else fields.dtype.names or ()
    return make_group(
        traces.shape, traces.dtype, read_blocks, names, lambda name: fields[name][...]
    )
