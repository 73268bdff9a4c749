"""Opens a trace file by its content. To add a format, write its module and list it here."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from study.errors import InputError
from study.traces import hdf5, npz
from study.traces.source import TraceSource


class Format(Protocol):
    def recognises(self, path: Path) -> bool: ...

    def read(self, path: Path) -> TraceSource: ...


FORMATS: dict[str, Format] = {"ASCAD-style HDF5": hdf5, "NumPy .npz": npz}


def open_traces(path: Path) -> TraceSource:
    if not path.is_file():
        raise InputError(
            f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}."
        )
    with reading(str(path)):
        for candidate in FORMATS.values():
            if candidate.recognises(path):
                return candidate.read(path.resolve())
        raise InputError(f"it is cut short, or none of the known formats: {', '.join(FORMATS)}.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong with a file's content becomes a message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{name} cannot be read, and may be damaged: {error}") from error
