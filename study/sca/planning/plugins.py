"""The user's own functions. Only an option leads here: no file or run causes an import."""

import ast
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from study.errors import InputError
from study.records.fingerprints import fingerprint


@dataclass(frozen=True)
class Plugin:
    modules: tuple[ModuleType, ...]
    """Its own, and those that it imports from beside it."""
    function: Callable[..., Any]
    fingerprint: str
    """Of their code, without comments and layout."""
    name: str


def load_plugin(option: str, reference: str | Plugin) -> Plugin:
    """`reference` is module:function, from the working directory, or file.py:function."""
    if isinstance(reference, Plugin):
        return reference
    location, _, function_name = reference.rpartition(":")
    if not location:
        raise InputError(f"{option} takes module:function, and got {reference!r}.")
    is_file = location.endswith(".py")
    folder = Path(location).resolve().parent if is_file else Path.cwd()
    # As in a new process: a notebook may hold some of these modules already, or in an older state.
    set_aside = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_in(folder, name)}
    sys.path.insert(0, str(folder))
    try:
        own_name = f"_own{option.replace('-', '_')}"
        module = _import_file(Path(location), own_name) if is_file else import_module(location)
        function = getattr(module, function_name)
        beside = [sys.modules[name] for name in sorted(sys.modules) if _is_in(folder, name)]
        modules = tuple(dict.fromkeys([module, *beside]))
        code = [
            ast.unparse(ast.parse(Path(inspect.getfile(each)).read_bytes())) for each in modules
        ]
    except Exception as error:
        raise InputError(f"{option} {reference} cannot be loaded: {error!r}.") from error
    finally:
        sys.path.remove(str(folder))
        sys.modules.update(set_aside)
    return Plugin(modules, function, fingerprint([function_name, *code]), function_name)


def _import_file(path: Path, name: str) -> ModuleType:
    """Under a name of its own, since another module may have the file's."""
    loader = SourceFileLoader(name, str(path.resolve()))
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def _is_in(folder: Path, name: str) -> bool:
    """Whether the module was found through this folder, and is not part of this package."""
    file, top = getattr(sys.modules[name], "__file__", None), name.partition(".")[0]
    if not file or top == "study" or not file.endswith(".py"):
        return False
    return Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top)
