"""One NumPy .npz archive with an array per field."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from study.traces.fields import find_name, make_group, require_traces
from study.traces.source import FIELD_NAMES, TraceSource, sliced_blocks


def recognises(path: Path) -> bool:
    return zipfile.is_zipfile(path)


def read(path: Path) -> TraceSource:
    with np.load(path, allow_pickle=False) as archive:
        member = f"{require_traces(archive.files)}.npy"
        with archive.zip.open(member) as file:
            shape, _, dtype = _read_header(file)
        fields = archive
        if "data" in archive and not any(find_name(role, archive.files) for role in FIELD_NAMES):
            # AES_HD keeps plaintext, ciphertext and key side by side.
            fields = dict(
                zip(FIELD_NAMES, np.split(archive["data"], [16, 32], axis=-1), strict=True)
            )
        read_blocks = partial(_read_blocks, path, member)
        group = make_group(shape, dtype, read_blocks, list(fields), fields.__getitem__)
    return TraceSource(path.name, group)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if is_first_version else npy.read_array_header_2_0(file)


def _read_blocks(
    path: Path, member: str, start: int, stop: int, rows: int
) -> Iterator[NDArray[Any]]:
    """Streamed, since np.load would hold a second copy of all traces."""
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        (_, samples), by_column, dtype = _read_header(file)
        if by_column:
            file.seek(0)
            yield from sliced_blocks(npy.read_array(file), start, stop, rows)
            return
        row_bytes = samples * dtype.itemsize
        file.seek(start * row_bytes, 1)
        for first in range(start, stop, rows):
            count = min(rows, stop - first)
            yield np.frombuffer(file.read(count * row_bytes), dtype).reshape(count, samples)
