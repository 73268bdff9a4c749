"""NumPy's .npy and .npz. Arrays of objects are pickles, and are passed over."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from study.traces.arrays import Arrays, FlatArray, LoadedArray, Opener, StoredArray, opener

_VERIFIED_UP_TO = 1 << 30
_ZIP_HEADER = struct.Struct("<26xHH")
"""A member's header, up to the lengths of its name and of its extra field."""


def is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def read_npy(path: Path) -> Arrays:
    return _arrays(path.stem, opener(path), 0, seeks_back=True)


def read_npz(path: Path) -> Arrays:
    arrays: dict[str, StoredArray] = {}
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                continue
            if member.file_size <= _VERIFIED_UP_TO:
                with archive.open(member) as packed:
                    while packed.read(1 << 24):  # zipfile checks the CRC at the end
                        pass
            if member.compress_type == zipfile.ZIP_STORED:
                # Read in place: zipfile would go through all that lies before a window.
                file.seek(member.header_offset)
                name_and_extra = sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
                start = member.header_offset + _ZIP_HEADER.size + name_and_extra
                arrays |= _arrays(name, opener(path), start, seeks_back=True)
            else:
                unpack = partial(_unpacked, path, member.filename)
                arrays |= _arrays(name, unpack, 0, seeks_back=False)
    return arrays


@contextmanager
def _unpacked(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _arrays(name: str, open_file: Opener, start: int, seeks_back: bool) -> dict[str, StoredArray]:
    """The .npy that begins at byte `start`: one array, or one per field if it holds records."""
    with open_file() as file:
        file.seek(start)
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        return {}
    stored = FlatArray(open_file, offset, shape[::-1] if by_column else shape, dtype, 0, seeks_back)
    array = stored.transposed() if by_column else stored
    if not dtype.names:
        return {name: array}

    def field_array(field: str) -> LoadedArray:
        kind = dtype[field]
        return LoadedArray((*shape, *kind.shape), kind.base, lambda: array.load()[field])

    return {f"{name}/{field}": field_array(field) for field in dtype.names}
