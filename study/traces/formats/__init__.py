"""Opens a trace file or folder. To add a format, write its reader and list it in `FORMATS`."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from study.errors import InputError, reading
from study.options import InMemory
from study.traces.arrays import Arrays, LoadedArray, StoredArray
from study.traces.formats import chipwhisperer, hdf5, inspector, matlab, numpy_files
from study.traces.roles import assemble, has_role
from study.traces.source import TraceSource
from study.words import listed

_MOST_FILES = 200


class Format(NamedTuple):
    name: str
    recognises: Callable[[Path], bool]
    read: Callable[[Path], Arrays]


FORMATS = (
    Format("HDF5", hdf5.is_hdf5, hdf5.read_hdf5),
    Format(".trs", inspector.is_trs, inspector.read_trs),
    Format(".cwp", chipwhisperer.is_project, chipwhisperer.read_project),
    Format(".mat", matlab.is_mat, matlab.read_mat),
    Format(".npy", numpy_files.is_npy, numpy_files.read_npy),
    Format(".npz", zipfile.is_zipfile, numpy_files.read_npz),
)


def open_traces(path: Path, choices: Mapping[str, str] | None = None) -> TraceSource:
    """Opens a file or folder of any known format. `choices` names arrays, as `--field` does."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    with reading(str(path)):
        arrays = _read_folder(path.resolve()) if path.is_dir() else _read_file(path.resolve())
        source = assemble(path.resolve().name, arrays, choices or {})
        simulated = hdf5.is_simulated(path)
    return source.with_groups([replace(each, is_simulated=simulated) for each in source.groups])


def open_arrays(data: InMemory, choices: Mapping[str, str]) -> TraceSource:
    """Opens arrays in memory. Their names give their roles, as in a file."""
    with reading("data"):
        return assemble(data.name, {k: LoadedArray.of(v) for k, v in data.arrays.items()}, choices)


def _read_file(path: Path) -> Arrays:
    for candidate in FORMATS:
        if candidate.recognises(path):
            return candidate.read(path)
    raise InputError(f"it is cut short, or none of {listed(each.name for each in FORMATS)}.")


def _read_folder(folder: Path) -> Arrays:
    """A file per array, named by the file or, where one holds several, by its variables."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files = [path for path in entries if path.suffix.lower() in (".npy", ".mat")]
    if not files:
        held = ", ".join(path.name for path in entries[:12]) or "nothing"
        raise InputError(f"the folder has no .npy or .mat files. Name one file in it: {held}.")
    if len(files) > _MOST_FILES:
        raise InputError(
            f"the folder has {len(files):,} files. It needs one per array, not one per trace."
        )
    arrays: dict[str, StoredArray] = {}
    for path in files:
        with reading(path.name):
            found = _read_file(path)
        if len(found) == 1 and has_role(path.stem):
            arrays[path.stem] = next(iter(found.values()))
        else:
            for name, array in found.items():
                arrays[name if name == path.stem else f"{path.stem}/{name}"] = array
    return arrays
