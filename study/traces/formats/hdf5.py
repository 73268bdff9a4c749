"""HDF5: ASCAD-style and flat files, eShard's .ets, and MATLAB 7.3."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from study.traces.arrays import Arrays, StoredArray
from study.traces.source import TraceGroup, TraceSource

PROFILING_GROUP = "Profiling_traces"
ATTACK_GROUP = "Attack_traces"
_SIMULATED, _SIMULATION = "simulated_by", "simulation"
"""Attributes of the file."""


def is_hdf5(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def is_simulated(path: Path) -> bool:
    if not is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return _SIMULATED in file.attrs


def simulation(path: Path) -> str:
    """What `write` was told of the simulated device. Empty if the file has no such text."""
    if not is_hdf5(path):
        return ""
    with h5py.File(path, "r") as file, suppress(OSError, TypeError):
        if isinstance(text := file.attrs.get(_SIMULATION), str):
            return text
    return ""


def read_hdf5(path: Path) -> Arrays:
    """Each field of a compound dataset is an array of its own."""
    arrays: dict[str, StoredArray] = {}

    def add(name: str, link: Any) -> None:
        # A link to another file is not followed: the user named only this one.
        item = None if isinstance(link, h5py.ExternalLink) else file.get(name)
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            for field in item.dtype.names or (None,):
                arrays[f"{name}/{field}" if field else name] = _Dataset(path, item, field)

    with h5py.File(path, "r") as file:
        file.visititems_links(add)
    return arrays


class _Dataset(StoredArray):
    def __init__(self, path: Path, dataset: h5py.Dataset, field: str | None) -> None:
        self._path, self._location, self._field = path, dataset.name, field
        dtype = dataset.dtype[field] if field else dataset.dtype
        self.shape, self.dtype = (*dataset.shape, *dtype.shape), dtype.base

    def load(self) -> NDArray[Any]:
        with h5py.File(self._path, "r") as file:
            return np.asarray(file[self._location][self._field or ()])

    def blocks(self, start: int, stop: int, rows: int, columns: slice) -> Iterator[NDArray[Any]]:
        with h5py.File(self._path, "r") as file:
            dataset = file[self._location]
            for first in range(start, stop, rows):
                wanted = slice(first, min(first + rows, stop))
                if self._field:
                    yield dataset.fields(self._field)[wanted][:, columns]
                else:
                    yield dataset[wanted, columns]


def write(
    path: Path,
    source: TraceSource,
    label: Callable[[TraceGroup], NDArray[np.uint8]],
    simulation: str = "",
) -> None:
    """Writes ASCAD's layout, block by block, so the traces need not fit in memory."""
    with h5py.File(path, "w") as file:
        if source.is_simulated:
            file.attrs[_SIMULATED] = "capacity-study"
        if simulation:
            file.attrs[_SIMULATION] = simulation
        for name, group in zip((PROFILING_GROUP, ATTACK_GROUP), source.groups, strict=False):
            shape = group.count, group.samples
            traces = file.create_dataset(f"{name}/traces", shape, group.dtype)
            start = 0
            for block in group.blocks():
                traces[start : start + len(block)] = block
                start += len(block)
            layout = [(field, np.uint8, values.shape[1]) for field, values in group.fields.items()]
            metadata = np.empty(group.count, layout)
            for field, values in group.fields.items():
                metadata[field] = values
            file[f"{name}/metadata"] = metadata
            file[f"{name}/labels"] = label(group)
