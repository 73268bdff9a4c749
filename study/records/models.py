"""The files under models/: arrays and a JSON description, with nothing to unpickle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from study.errors import InputError
from study.records.files import to_json, write_atomically
from study.records.rows import Result


@dataclass(frozen=True)
class StoredModel:
    description: Mapping[str, Any]
    arrays: Mapping[str, Any]


def write_model(path: Path, result: Result) -> None:
    metadata = {"description": to_json(dict(result.description)).decode()}
    write_atomically(path, safetensors.numpy.save(dict(result.weights), metadata))


def read_model(path: Path) -> StoredModel:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            description = json.loads((file.metadata() or {})["description"])
            return StoredModel(description, {name: file.get_tensor(name) for name in names})
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a saved model: {error}") from error
