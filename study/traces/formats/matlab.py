"""MATLAB files up to version 7. Version 7.3 is HDF5."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from study.traces.arrays import Arrays, LoadedArray


def is_mat(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) == b"MATLAB"


def read_mat(path: Path) -> Arrays:
    """The format holds at most 2 GB per array, and is read whole."""
    return {
        name: LoadedArray.of(values)
        for variable, value in scipy.io.loadmat(path).items()
        if not variable.startswith("__")
        for name, values in _flattened(variable, value)
    }


def _flattened(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """A variable's arrays by name. A struct's fields become name/field."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flattened(f"{name}/{field}", value[field].item())
    else:
        yield name, value
