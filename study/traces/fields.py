"""Turns a file's arrays into a `TraceGroup`, whatever the format."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.traces.source import BlockReader, TraceGroup

_USUAL_NAMES = {
    "traces": ("traces", "trace", "samples", "waves"),
    "plaintext": ("plaintext", "plaintexts", "plain", "pt", "textin"),
    "ciphertext": ("ciphertext", "ciphertexts", "cipher", "ct", "textout"),
    "key": ("key", "keys", "keylist"),
}
_WIDEST_FIELD = 64


def find_name(role: str, names: Collection[str]) -> str | None:
    """The one name that plays this role, in any letter case.

    >>> find_name("plaintext", ["Traces", "Text_In"])
    'Text_In'
    """
    found = [name for name in names if re.sub(r"[\W_]", "", name.lower()) in _USUAL_NAMES[role]]
    if len(found) > 1:
        raise InputError(f"{' and '.join(map(repr, found))} could each be the {role}. Keep one.")
    return found[0] if found else None


def require_traces(names: Collection[str]) -> str:
    if name := find_name("traces", names):
        return name
    raise InputError(f"it has no array named 'traces'. It holds: {', '.join(names) or 'nothing'}.")


def make_group(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    read: BlockReader,
    field_names: Collection[str],
    load_field: Callable[[str], NDArray[Any]],
) -> TraceGroup:
    if len(shape) != 2 or 0 in shape or dtype.kind not in "iuf":
        raise InputError(
            f"traces must be numbers shaped (traces, samples), not {dtype} shaped {shape}."
        )
    fields = {}
    for role in ("plaintext", "ciphertext", "key"):
        if name := find_name(role, field_names):
            fields[role] = _as_bytes(role, name, load_field(name), shape)
    return TraceGroup(shape[0], shape[1], dtype, fields, read)


def _as_bytes(
    role: str, name: str, values: NDArray[Any], traces_shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    count = traces_shape[0]
    if role == "key" and values.size <= _WIDEST_FIELD and values.shape[:-1] != (count,):
        values = values.reshape(1, -1)
    elif values.ndim != 2 or len(values) != count or not 0 < values.shape[1] <= _WIDEST_FIELD:
        raise InputError(
            f"{name!r} is shaped {values.shape}, and traces shaped {traces_shape} need "
            f"({count}, 16): one row of bytes per trace. Transpose what has a column per trace."
        )
    if values.dtype == np.int8:
        values = values.view(np.uint8)
    if values.dtype.kind not in "iuf" or not _are_bytes(values):
        raise InputError(f"{name!r} must hold bytes: whole numbers from 0 to 255.")
    return np.broadcast_to(values.astype(np.uint8), (count, values.shape[1]))


def _are_bytes(values: NDArray[Any]) -> bool:
    in_range = values.min() >= 0 and values.max() <= 255
    return bool(in_range and (values == values.astype(np.uint8)).all())
