"""The files under models/: arrays and a JSON description, with nothing to unpickle."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from study.errors import InputError
from study.records.files import to_json, write_atomically
from study.records.rows import Result, StoredModel


def write_model(path: Path, result: Result) -> None:
    description = to_json(dict(result.description)).decode()
    metadata = {"description": description, "crc32": _checksum(description, result.weights)}
    write_atomically(path, safetensors.numpy.save(dict(result.weights), metadata))


def read_model(path: Path) -> StoredModel:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in names}
        # Files of release 0.1.0 have no checksum.
        if "crc32" in metadata and metadata["crc32"] != _checksum(metadata["description"], arrays):
            raise ValueError("its checksum is wrong")
        return StoredModel(json.loads(metadata["description"]), arrays)
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a saved model: {error}") from error


def _checksum(description: str, arrays: Mapping[str, Any]) -> str:
    total = zlib.crc32(description.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return f"{total:08x}"
