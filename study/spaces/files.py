"""Reads a shipped space by name, or a user's by path."""

import re
import tomllib
from enum import StrEnum
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from study.errors import InputError, unknown_name
from study.sca.columns import RECORD_COLUMNS
from study.sca.leakage import Leakage
from study.spaces.schema import CnnRanges, MlpRanges, TrainingRanges, custom_values
from study.spaces.space import Network, Space
from study.training.regularizers import REGULARIZERS

_Choice = TypeVar("_Choice", bound=StrEnum)

_SCHEMAS: dict[str, type[BaseModel]] = {
    Network.MLP: MlpRanges,
    Network.CNN: CnnRanges,
    Network.CUSTOM: TrainingRanges,
}
_TABLES = {"remedies": "dropout = 0.3", "custom": "width = [16, 32]"}
_KEYS = ("extends", "network", "leakage", *_TABLES, *CnnRanges.model_fields)
_OPTIONS = ("epochs", "models", "sizes", "seed", "byte", "repeats")
_LARGEST_FILE = 1 << 20


def shipped_names() -> list[str]:
    return [name for name in _shipped_files() if not name.startswith("_")]


def load_space(name_or_path: str) -> Space:
    """The space's name is the file's, without its ending."""
    document = _resolve(name_or_path, Path(), ())
    name = Path(name_or_path).stem
    try:
        if not re.fullmatch(r"\w[\w .+()-]*", name):
            raise ValueError("its name becomes a folder's: use letters, digits, '_' and '-'.")
        network = _choice(document, "network", Network)
        leakage = _choice(document, "leakage", Leakage)
        strengths = _strengths(document.pop("remedies"))
        custom = _custom_ranges(document.pop("custom"), network)
        return Space(name, network, leakage, _ranges(document, network) | custom, strengths)
    except ValueError as error:
        raise InputError(f"{name_or_path}: {error}") from error


def _shipped_files() -> dict[str, Any]:
    files = sorted(resources.files("search_spaces").iterdir(), key=str)
    return {Path(file.name).stem: file for file in files if file.name.endswith(".toml")}


def _resolve(reference: str, folder: Path, children: tuple[str, ...]) -> dict[str, Any]:
    """A file's keys over those of the files that it extends."""
    file = _shipped_files().get(reference) or _user_file(reference, folder, children)
    if str(file) in children:
        raise InputError(f"{file} extends itself. Make `extends` name a shipped space.")
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} cannot be read as TOML: {error}") from error
    for key in document:
        if key in _OPTIONS:
            raise InputError(f"{file}: {key!r} is not part of a space. Give it as --{key}.")
        if key not in _KEYS:
            raise InputError(f"{file}: {unknown_name('key', key, _KEYS)}")
    for table, example in _TABLES.items():
        if not isinstance(document.setdefault(table, {}), dict):
            raise InputError(
                f"{file}: {table} must be a table: a line [{table}], then such as {example}."
            )
    if "extends" not in document:
        return document
    inherited = _resolve(
        str(document.pop("extends")), Path(str(file)).parent, (*children, str(file))
    )
    # A file that changes the network leaves behind the ranges that no longer apply.
    if schema := _SCHEMAS.get(str(document.get("network")).lower()):
        for key in CnnRanges.model_fields.keys() - schema.model_fields.keys():
            inherited.pop(key, None)
    return inherited | document | {table: inherited[table] | document[table] for table in _TABLES}


def _user_file(reference: str, folder: Path, children: tuple[str, ...]) -> Path:
    path = (folder / reference).resolve()
    context = f"{children[-1]}: extends " if children else ""
    if not path.is_file():
        if path.suffix or "/" in reference:
            raise InputError(f"{context}{reference}: no such file.")
        raise InputError(context + unknown_name("space", reference, shipped_names()))
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{reference} is over 1 MiB, so it is no space file. Traces go to --data.")
    return path


def _choice(document: dict[str, Any], key: str, choices: type[_Choice]) -> _Choice:
    if key not in document:
        raise ValueError(_missing(key))
    written = str(document.pop(key))
    if written.lower() not in list(choices):
        raise ValueError(unknown_name(key, written, [choice.value for choice in choices]))
    return choices(written.lower())


def _ranges(document: dict[str, Any], network: Network) -> dict[str, list[Any]]:
    try:
        return _SCHEMAS[network].model_validate(document).model_dump(mode="json")
    except ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        if problem["type"] == "missing":
            raise ValueError(_missing(str(key))) from error
        if problem["type"] == "extra_forbidden":
            raise ValueError(f"{key!r} does not apply to network = {network.value!r}.") from error
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise ValueError(f"{key} cannot be {problem['input']!r:.60}: {cause}.") from error


def _custom_ranges(table: dict[str, Any], network: Network) -> dict[str, list[Any]]:
    if table and network is not Network.CUSTOM:
        raise ValueError('[custom] needs network = "custom".')
    ranges = {}
    for name in sorted(table):
        if name in TrainingRanges.model_fields:
            raise ValueError(f"{name!r} stands under [custom]. Move it above that line.")
        if name in (*RECORD_COLUMNS, "network", "epochs", "samples") or not name.isidentifier():
            raise ValueError(
                f"custom.{name} needs another name: this one is taken, or no identifier."
            )
        try:
            ranges[name] = custom_values(table[name])
        except ValueError as error:
            raise ValueError(f"custom.{name}: {error}.") from error
    return ranges


def _strengths(remedies: dict[str, Any]) -> dict[str, float]:
    for name, strength in remedies.items():
        if name in _KEYS and name not in REGULARIZERS:
            raise ValueError(f"{name!r} stands under [remedies]. Move it above that line.")
        if name not in REGULARIZERS:
            raise ValueError(unknown_name("regularizer", name, REGULARIZERS))
        kind = REGULARIZERS[name]
        types = (int,) if kind.whole_strength else (int, float)
        if type(strength) not in types or not 0 < strength < kind.upper_limit:
            wanted = "a whole number" if kind.whole_strength else "a number"
            below = " and below 1" if kind.upper_limit == 1 else ""
            raise ValueError(
                f"remedies.{name} cannot be {strength!r}: give {wanted} above 0{below}."
            )
    return {name: float(strength) for name, strength in remedies.items()}


def _missing(key: str) -> str:
    return f'{key!r} is missing. Set it, or start from a shipped space with extends = "cnn_id".'
