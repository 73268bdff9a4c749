"""Arrays that a caller gives in place of a file."""

import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.options import InMemory

_NAMING_ROWS = 64


def in_memory(name: str, data: Any) -> Any:
    """A mapping becomes `InMemory`. A path, or None, stays as it is."""
    if not isinstance(data, Mapping):
        if data is None or isinstance(data, str | os.PathLike):
            return data
        raise InputError(
            f"`{name}` takes a path, or a dict of arrays such as"
            " {'traces': x, 'plaintext': p, 'key': k} or {'images': x, 'labels': y}. It got"
            f" a value of type {type(data).__name__}."
        )
    arrays = dict(_flattened(name, data, ""))
    # Only so that other arrays get another default folder. The run checks all of their content.
    largest = max(arrays.values(), key=np.size, default=np.empty(0))
    checksum = zlib.crc32(np.atleast_1d(largest)[:_NAMING_ROWS].tobytes())
    return InMemory(f"arrays-{checksum:08x}", arrays)


def _flattened(
    name: str, data: Mapping[Any, Any], prefix: str
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Named as in a file: what an inner dict or a structured array holds follows a slash."""
    for key, value in data.items():
        if not isinstance(value, Mapping):
            value = _array(f"{name}[{prefix + str(key)!r}]", value)
            if not value.dtype.names:
                yield f"{prefix}{key}", value
                continue
            value = {field: value[field] for field in value.dtype.names}
        yield from _flattened(name, value, f"{prefix}{key}/")


def _array(label: str, value: Any) -> NDArray[Any]:
    """No copy is made of an array."""
    try:
        if isinstance(value, bytes | bytearray):
            return np.frombuffer(value, np.uint8)
        if isinstance(value, list | tuple) and value and isinstance(value[0], bytes | bytearray):
            value = list(map(list, value))
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{label} cannot be made a NumPy array: {error}") from error
    # Passed over, a key or a text would be missed in silence.
    if array.dtype.kind not in "biuf" and not array.dtype.names:
        raise InputError(
            f"{label} holds {array.dtype}, not numbers. Give hexadecimal text as"
            " bytes.fromhex(text), and leave out what the study does not need."
        )
    # torch has no type for the widest floats, and the readers take no booleans.
    plain: dict[Any, Any] = {np.longdouble: np.float64, np.bool_: np.uint8}
    return array.astype(plain.get(array.dtype.type, array.dtype), copy=False)
