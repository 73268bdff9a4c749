"""Finds out which of a file's arrays are the traces, the texts and the key. It never guesses."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError, unknown_name
from study.traces.arrays import Arrays, StoredArray
from study.traces.source import FIELD_NAMES, GROUP, TraceGroup, TraceSource
from study.words import counted

_USUAL_NAMES = {
    "traces": ("traces", "trace", "samples", "waves", "wave"),
    "plaintext": ("plaintext", "plaintexts", "plain", "pt", "pts", "textin", "input"),
    "ciphertext": ("ciphertext", "ciphertexts", "cipher", "ct", "cts", "textout", "output"),
    "key": ("key", "keys", "keylist"),
    "masks": ("masks", "mask"),
    "labels": ("labels", "label"),
    "data": ("data", "legacydata"),
}
_GROUP_NAMES = (
    *("group", "groups", "set", "sets", "tvla", "fixed", "isfixed", "fvr"),
    *("tvlagroup", "tvlaset", "tvlasetindex"),
)
"""Such an array counts only if it has two values, and never makes a file ambiguous."""
_ROLES = {**_USUAL_NAMES, GROUP: _GROUP_NAMES}
_SIDES = {"profiling": {"profiling", "profile", "train", "training"}, "attack": {"attack", "test"}}
_NEUTRAL = {"aes", "all", "array", "em", "features", "power", "raw"}.union(*_SIDES.values())
"""Words that may stand beside a usual name. `round_key` is no key."""
_WIDEST_FIELD = 256
_MOST_SAMPLES = 100_000_000
_NOT_READ = "none"


def assemble(name: str, arrays: Arrays, choices: Mapping[str, str]) -> TraceSource:
    """A file's arrays as profiling traces and, if their names say so, attack traces.

    An array's role follows from its name, unless `choices` maps the role to an array's NAME, to
    NAME:START:STOP for some of its bytes, or to none.
    """
    for role in choices:
        if role not in _ROLES:
            raise InputError(f"--field: {unknown_name('role', role, _ROLES)}")
    inventory = ", ".join(
        f"{key} ({' × '.join(map(str, array.shape)) or 1} {array.dtype.name})"
        for key, array in list(arrays.items())[:30]
    )
    try:
        sides = {_side(key) for key in _candidates("traces", arrays, choices)}
        if "attack" not in sides or len(sides) == 1:
            return TraceSource(name, _group(arrays, choices), None, inventory)
        # Nothing is shared: an array that does not say "attack" belongs to the profiling traces.
        attacking = {key: array for key, array in arrays.items() if _side(key) == "attack"}
        profiling = _group({key: arrays[key] for key in arrays if key not in attacking}, choices)
        # Only profiling traces get a t-test, so the attack traces need no groups.
        attack = _group(attacking, {**choices, GROUP: _NOT_READ})
    except _NeedsChoiceError as error:
        raise InputError(f"{error} It holds: {inventory or 'no array'}.") from error
    return TraceSource(name, profiling, attack, inventory)


def has_role(name: str) -> bool:
    """Whether this is a usual name for traces, a text, a key or another field."""
    return any(_is_usual(role, name) for role in _USUAL_NAMES)


class _NeedsChoiceError(Exception):
    """A role is unclear, and --field can settle it. The message gains a list of the arrays."""


def _words(text: str) -> list[str]:
    """The words of a name, in lower case.

    >>> _words("TestPlaintexts"), _words("traces_50features"), _words("INPUT")
    (['test', 'plaintexts'], ['traces', 'features'], ['input'])
    """
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def _is_usual(role: str, key: str) -> bool:
    name = key.rpartition("/")[2]
    if role == "key" and re.search(r"\d", name):
        return False  # key10 is a round key
    words = [word for word in _words(name) if word not in _NEUTRAL]
    return "".join(words) in _ROLES[role]


def _side(key: str) -> str | None:
    return next((side for side, words in _SIDES.items() if words & set(_words(key))), None)


def _candidates(role: str, arrays: Arrays, choices: Mapping[str, str]) -> list[str]:
    """The names of the arrays that could have this role."""
    kinds = "biuf" if role == GROUP else "iuf"
    arrays = {key: array for key, array in arrays.items() if array.dtype.kind in kinds}
    if role in choices:
        wanted = _parse_choice(choices[role])[0].lower()
        found = [key for key in arrays if f"/{key.lower()}".endswith(f"/{wanted}")]
        if not found and wanted != _NOT_READ:
            raise _NeedsChoiceError(f"--field {role}={choices[role]} names nothing in it.")
        return found
    # A single number is a setting, such as a count of samples.
    return [key for key in arrays if _is_usual(role, key) and math.prod(arrays[key].shape) != 1]


def _parse_choice(choice: str) -> tuple[str, slice]:
    """The array's name and the range of bytes in a value of --field."""
    if found := re.fullmatch(r"(.+):(\d+):(\d+)", choice):
        return found[1], slice(int(found[2]), int(found[3]))
    return choice.removesuffix(":rows").removesuffix(":columns"), slice(None)


def _group(arrays: Arrays, choices: Mapping[str, str]) -> TraceGroup:
    """The traces among these arrays, a row each, with the fields that belong to them."""
    names = {}
    for role in _USUAL_NAMES:
        found = _candidates(role, arrays, choices)
        if len(found) > 1 and role in ("traces", *FIELD_NAMES):
            raise _NeedsChoiceError(
                f"{' and '.join(map(repr, found[:4]))} could each be the {role}. Choose one with"
                f" --field {role}=NAME."
            )
        if len(found) == 1:
            names[role] = found[0]
    if "traces" not in names:
        fix = "Name it with --field traces=NAME."
        raise _NeedsChoiceError(f"no array has a usual name for traces. {fix}")
    traces = arrays[names.pop("traces")]
    if len(traces.shape) != 2 or 0 in traces.shape:
        raise InputError(f"traces must be shaped (traces, samples), not {traces.shape}.")
    choice = choices.get("traces", "")
    if _parse_choice(choice)[1] != slice(None):
        raise InputError("--field traces takes no range. Choose samples with --window.")
    if choice.endswith(":columns"):
        traces = traces.transposed()
    elif not choice.endswith(":rows"):
        shapes = [arrays[names[role]].shape for role in (*FIELD_NAMES, "data") if role in names]
        traces = _oriented(traces, shapes)
    count, samples = traces.shape
    if samples > _MOST_SAMPLES:
        raise InputError(
            f"its traces have {samples:,} samples, and the limit is {_MOST_SAMPLES:,}."
        )
    fields = _group_field(arrays, choices, traces.shape)
    if GROUP in choices and names.get("labels") in _candidates(GROUP, arrays, choices):
        del names["labels"]  # they label the groups, and no value of the cipher
    for role, key in names.items():
        try:
            values = _as_bytes(role, key, arrays[key], traces.shape)
        except InputError:
            # The other roles are extras, and may be anything.
            if role in FIELD_NAMES or role in choices:
                raise
        else:
            fields[role] = _chosen_bytes(role, values, choices)
    return TraceGroup(count, samples, traces.dtype, fields, traces.blocks)


def _chosen_bytes(role: str, values: NDArray[Any], choices: Mapping[str, str]) -> NDArray[Any]:
    wanted = _parse_choice(choices.get(role, ""))[1]
    if wanted.stop is not None and not wanted.start < wanted.stop <= values.shape[1]:
        raise InputError(
            f"--field {role}={choices[role]} is not within its {values.shape[1]} bytes."
        )
    return values[:, wanted]


def _group_field(
    arrays: Arrays, choices: Mapping[str, str], traces_shape: tuple[int, ...]
) -> dict[str, NDArray[np.uint8]]:
    """The field `group`, from the array that --field names, or the first usual one that suits."""
    for name in _candidates(GROUP, arrays, choices):
        try:
            return {GROUP: _as_groups(name, arrays[name], choices, traces_shape)}
        except InputError:
            if GROUP in choices:
                raise
    return {}


def _as_groups(
    name: str, array: StoredArray, choices: Mapping[str, str], traces_shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    """0 for the lower of two values and 1 for the higher, shaped (traces, 1)."""
    if math.prod(array.shape) == traces_shape[0]:
        values = array.load().reshape(-1, 1)
    else:
        values = _as_bytes(GROUP, name, array, traces_shape)
    values = _chosen_bytes(GROUP, values, choices)
    # A wide field, such as a 16-bit number stored as bytes, has a value per row.
    distinct, which = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) != 2 or not np.isfinite(distinct).all():
        raise InputError(
            f"{name!r} must hold two different numbers, one for each group of the t-test, and"
            f" holds {counted(len(distinct), 'value')}."
        )
    return which.reshape(-1, 1).astype(np.uint8)


def _oriented(traces: StoredArray, field_shapes: list[tuple[int, ...]]) -> StoredArray:
    """The traces with a row each. The texts' shapes tell which axis counts the traces."""
    rows, columns = traces.shape
    if rows == columns > 1:
        raise _NeedsChoiceError(
            "its traces are square, so each could be a row or a column. Say which with "
            "--field traces=NAME:rows or NAME:columns."
        )
    for shape in (shape for shape in field_shapes if len(shape) == 2 and 1 not in shape):
        # A side of 16 counts the bytes of a block, if the other can count traces.
        lengths = {length for length in shape if length in traces.shape}
        if lengths := lengths - {16} or lengths:
            return traces if rows in lengths else traces.transposed()
    return traces


def _as_bytes(
    role: str, name: str, array: StoredArray, traces_shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    """A field as bytes shaped (traces, width). A single key is repeated for every trace."""
    count, shape = traces_shape[0], array.shape
    size = math.prod(shape)
    if role == "labels" and size == count:
        layout = (count, 1)
    elif role == "key" and 0 < size <= _WIDEST_FIELD and size == max(shape):
        layout = (1, size)
    elif len(shape) == 2 and count in shape and 0 < size <= count * _WIDEST_FIELD:
        array, layout = array if shape[0] == count else array.transposed(), (count, size // count)
    else:
        raise InputError(
            f"{name!r} is shaped {shape} and the traces {traces_shape}: their lengths disagree. "
            "Each trace needs a row of bytes."
        )
    values = array.load().reshape(layout)
    if values.dtype == np.int8:
        values = values.view(np.uint8)
    in_range = values.min() >= 0 and values.max() <= 255
    if not in_range or (values != values.astype(np.uint8)).any():
        raise InputError(f"{name!r} must hold bytes: whole numbers from 0 to 255.")
    return np.broadcast_to(values.astype(np.uint8), (count, layout[1]))
