"""A function that a caller gives as `network` or `labels`, and what counts as its code."""

import dis
import inspect
import re
import site
import sys
import sysconfig
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch

from study.errors import InputError
from study.options import flag
from study.records.fingerprints import fingerprint
from study.sca.planning.plugins import Plugin, load_plugin

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NO_CODE = ("__firstlineno__", "__slotnames__", "__doc__", "__dataclass_fields__", "_abc_impl")
"""Attributes of a class that change while its behaviour does not."""


def as_plugin(name: str, function: Any) -> Any:
    """Anything but a function stays as it is."""
    if not callable(function):
        return function
    code, own_name = _Code(function), getattr(function, "__name__", name)
    if function.__module__ != "__main__" and _is_own(function.__module__):
        # If its files say the same, it is known by them, so that the commands can name it too.
        with suppress(InputError):
            saved = load_plugin(flag(name), f"{function.__module__}:{own_name}")
            if saved.function is not function and _Code(saved.function).content == code.content:
                return saved
    modules = tuple(
        sys.modules[each] for each in sorted(code.modules & sys.modules.keys() - {"__main__"})
    )
    return Plugin(modules, function, fingerprint(code.content), re.sub(r"\W", "", own_name))


def _is_own(module: str | None) -> bool:
    """Whether it is the user's, and no installed library."""
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    is_loose = file and not any(Path(file).is_relative_to(each) for each in _LIBRARIES)
    return module == "__main__" or bool(is_loose and str(module).partition(".")[0] != "study")


class _Code:
    """A function as it is in memory: its bytecode, and each value and own function it uses."""

    def __init__(self, function: Any) -> None:
        self.modules: set[str] = set()
        """The user's own, which workers may be unable to import."""
        self._seen: dict[int, Any] = {}
        self.content = self._of(function)

    def _of(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self._of(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, map(self._of, value)))
        if id(value) in self._seen:
            return "as above"
        self._seen[id(value)] = value
        return self._of(self._parts(value))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            names = [name for name in vars(value) if not name.startswith("__")]
            return (
                [getattr(value, n) for n in names] if self._owns(value.__name__) else value.__name__
            )
        if isinstance(value, type) or inspect.isroutine(value):
            return self._definition(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, property):
            return value.fget
        if isinstance(value, torch.Tensor):
            return value.tolist()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, value.dtype.str, zlib.crc32(value.tobytes())
        try:
            # What a copy of it would be made from: any object's class and state.
            made_from = value.__reduce_ex__(2)
        except TypeError:
            return type(value)
        return [list(each) if isinstance(each, Iterator) else each for each in made_from]

    def _definition(self, value: Any) -> Any:
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if hasattr(value, "__wrapped__") and not inspect.isfunction(value):
            return value.__wrapped__
        is_own = self._owns(getattr(value, "__module__", None))
        if is_own and isinstance(value, type):
            return value.__bases__, {k: v for k, v in vars(value).items() if k not in _NO_CODE}
        if is_own and inspect.isfunction(value):
            used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__, vars(value)
            return value.__code__, defaults, enclosed, used
        return getattr(value, "__qualname__", None)

    def _owns(self, module: str | None) -> bool:
        if is_own := _is_own(module):
            self.modules.add(str(module))
        return is_own


def _global_names(code: CodeType) -> Iterator[str]:
    """Those that it reads, also inside its comprehensions, inner functions and classes."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in loads)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
