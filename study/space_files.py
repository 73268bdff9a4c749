"""Reads the TOML files of either study's spaces: shipped ones by name, a user's by path."""

import re
import tomllib
from collections.abc import Collection, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from study.errors import InputError, unknown_name

_Schema = TypeVar("_Schema", bound=BaseModel)

_OPTIONS = ("epochs", "models", "sizes", "seed", "byte", "repeats", "attacks")
_LARGEST_FILE = 1 << 20


def lower_case(written: Any) -> Any:
    return written.lower() if isinstance(written, str) else written


def shipped_names() -> list[str]:
    return [name for name in _shipped_files() if not name.startswith("_")]


def is_shipped(reference: str) -> bool:
    return reference in shipped_names() or bool(_with_other_labels(reference))


def _with_other_labels(reference: str) -> dict[str, str] | None:
    """mlp_last_hw, say, is the paper's MLP space with the labels of that target."""
    found = re.fullmatch(r"(mlp|cnn|modern|xor)_(\w+_(?:hw|hd|id))", reference)
    if not found or Path(reference).is_file():
        return None
    return {"extends": f"{found[1]}_hw", "leakage": found[2]}


def space_name(reference: str) -> str:
    """The file's, without its ending."""
    name = Path(reference).stem
    if not re.fullmatch(r"\w[\w .+()-]*", name):
        raise InputError(
            f"{reference}: its name becomes a folder's: use letters, digits, '_' and '-'."
        )
    return name


def is_robustness_space(reference: str) -> bool:
    """Only these have `widths`."""
    return any("widths" in document for _, document in _lineage(reference, Path(), ()))


def read_lineage(
    reference: str, keys: Collection[str], tables: Mapping[str, str]
) -> list[dict[str, Any]]:
    """The files that this one extends, and last itself. `tables` has an example line for each."""
    documents = []
    for file, document in _lineage(reference, Path(), ()):
        for key in (key for key in document if key not in keys):
            if key in _OPTIONS:
                raise InputError(f"{file}: {key!r} is not part of a space. Give it as --{key}.")
            raise InputError(f"{file}: {unknown_name('key', key, ['extends', *keys])}")
        for table, example in tables.items():
            if not isinstance(document.setdefault(table, {}), dict):
                raise InputError(
                    f"{file}: {table} must be a table: a line [{table}], then such as {example}."
                )
        documents.append(document)
    return documents


def validated(schema: type[_Schema], document: Mapping[str, Any], example: str) -> _Schema:
    """Raises a ValueError that names the key. `example` is a shipped space that has them all."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "missing":
            raise ValueError(missing(key, example)) from error
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise ValueError(f"{key} cannot be {problem['input']!r:.60}: {cause}.") from error


def missing(key: str, example: str) -> str:
    return f'{key!r} is missing. Set it, or start from a shipped space with extends = "{example}".'


def _shipped_files() -> dict[str, Any]:
    files = sorted(resources.files("search_spaces").iterdir(), key=str)
    return {Path(file.name).stem: file for file in files if file.name.endswith(".toml")}


def _lineage(
    reference: str, folder: Path, children: tuple[str, ...]
) -> list[tuple[str, dict[str, Any]]]:
    if derived := _with_other_labels(reference):
        return [*_lineage(derived.pop("extends"), folder, children), (reference, derived)]
    file = _shipped_files().get(reference) or _user_file(reference, folder, children)
    if str(file) in children:
        raise InputError(f"{file} extends itself. Make `extends` name a shipped space.")
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{file} cannot be read as TOML: {error}") from error
    if "extends" not in document:
        return [(str(file), document)]
    parent = str(document.pop("extends"))
    return [
        *_lineage(parent, Path(str(file)).parent, (*children, str(file))),
        (str(file), document),
    ]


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
