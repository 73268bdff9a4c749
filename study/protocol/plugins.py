"""The user's own functions. Only the command line leads here: no file or run causes an import."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from study.errors import InputError
from study.records.fingerprints import fingerprint


@dataclass(frozen=True)
class Plugin:
    module: ModuleType
    function: Callable[..., Any]
    fingerprint: str
    """Of the module's code, without its comments and layout."""


def load_plugin(option: str, reference: str) -> Plugin:
    """`reference` is module:function, from the working directory, or file.py:function."""
    module_name, _, function_name = reference.rpartition(":")
    if not module_name:
        raise InputError(f"{option} takes module:function, and got {reference!r}.")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        folder, module_name = Path(module_name).resolve().parent, Path(module_name).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
        function = getattr(module, function_name)
        code = ast.unparse(ast.parse(inspect.getsource(module)))
    except Exception as error:
        raise InputError(f"{option} {reference} cannot be loaded: {error!r}.") from error
    finally:
        sys.path.remove(str(folder))
    return Plugin(module, function, fingerprint([function_name, code]))
