"""A function that a caller gives as `network` or `labels`."""

import dis
import inspect
import re
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from study.records.fingerprints import fingerprint
from study.sca.planning.plugins import Plugin


def as_plugin(name: str, function: Any) -> Any:
    """Anything but a function stays as it is."""
    if not callable(function):
        return function
    module, own_name = sys.modules.get(function.__module__), getattr(function, "__name__", name)
    is_importable = (
        function.__module__ != "__main__" and getattr(module, own_name, None) is function
    )
    if is_importable and getattr(module, "__file__", None):
        return f"{function.__module__}:{own_name}"
    # A notebook has no file, and a script's changes with every option. Ray sends these by value.
    return Plugin((), function, fingerprint(_content(function, set())), re.sub(r"\W", "", own_name))


def _content(value: Any, seen: set[int]) -> Any:
    """A function's code, with the functions, classes and settings of its module that it uses."""
    if isinstance(value, bool | int | float | str | bytes):
        return repr(value)
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
        return [_content(each, seen) for each in parts]
    if isinstance(value, CodeType):
        return _content([value.co_code, value.co_names, value.co_consts], seen)
    if isinstance(value, partial):
        return _content([value.func, value.args, value.keywords], seen)
    if not callable(value) or id(value) in seen:
        return None
    seen.add(id(value))
    if inspect.isclass(value) and value.__module__ == "__main__":
        own = {name: each for name, each in vars(value).items() if name != "__firstlineno__"}
        return _content([value.__bases__, own], seen)
    if inspect.isfunction(value) and (value.__module__ == "__main__" or "<" in value.__qualname__):
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = [value.__defaults__, value.__kwdefaults__, vars(value)]
        return _content([value.__code__, defaults, enclosed, used], seen)
    return getattr(value, "__qualname__", None) or _content(type(value), seen)


def _names(code: CodeType) -> Iterator[str]:
    """The globals that it reads, also inside its comprehensions and inner functions."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
