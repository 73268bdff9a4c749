"""Options, each defined once for the commands and for Python: a field with its help and parser.

A parser takes what was typed, or the same as a Python value.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

from study.errors import InputError, unknown_name


class Parser(NamedTuple):
    parse: Callable[[str, Any], Any]
    """Takes the option's flag, for messages, and its value."""
    metavar: str | None
    typed_as: Any = str
    """`bool` for a switch, and `list[str]` for an option that may be repeated."""


class Option(NamedTuple):
    panel: str
    """Its heading in --help."""
    parser: Parser
    help: str


def option(panel: str, parser: Parser, help: str, default: Any = None) -> Any:
    """A field of `Options`."""
    return field(default=default, metadata={"option": Option(panel, parser, help)})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Options:
    @classmethod
    def options(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls)}

    @classmethod
    def of(cls, **values: Any) -> Self:
        """None, or False for a switch, is the same as leaving an option out."""
        given = ((name, value) for name, value in values.items() if is_given(value))
        return cls(**{n: cls.options()[n].parser.parse(flag(n), value) for n, value in given})


@dataclass(frozen=True)
class InMemory:
    """Arrays from Python, in place of a file."""

    name: str
    arrays: Mapping[str, Any]


def is_given(value: Any) -> bool:
    return value is not None and value is not False


def as_text(value: Any) -> str:
    """
    >>> as_text([500, 1e3]), as_text("a,b")
    ('500, 1000', 'a,b')
    """
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ", ".join(map(as_text, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def items(flag: str, value: Any) -> tuple[str, ...]:
    if found := tuple(filter(None, map(str.strip, as_text(value).split(",")))):
        return found
    raise InputError(f"{flag} is empty. Give it a value, or leave it out.")


def in_range(kind: type[int] | type[float], low: float, high: float = math.inf) -> Parser:
    def parse(flag: str, value: Any) -> float:
        with suppress(ValueError):
            if low <= (parsed := kind(as_text(value))) <= high:
                return parsed
        span = f"from {low:,} to {high:,}" if high < math.inf else f"of {low:,} or more"
        raise InputError(
            f"{flag} takes a {'whole ' if kind is int else ''}number {span}, and got {value!r}."
        )

    return Parser(parse, "N" if kind is int else "NUMBER")


def whole_numbers(example: str, most: float = math.inf) -> Parser:
    def parse(flag: str, value: Any) -> tuple[int, ...]:
        written = items(flag, value)
        if not all(re.fullmatch(r"[1-9](_?[0-9]){0,15}", item) for item in written):
            raise InputError(
                f"{flag} takes whole numbers without thousands separators, such as {example}, "
                f"and got {value!r}."
            )
        if max(numbers := tuple(map(int, written))) > most:
            raise InputError(f"{flag} goes up to {most:,}, and got {max(numbers):,}.")
        return numbers

    return Parser(parse, "N,N…")


def names(noun: str, valid: Collection[str]) -> Parser:
    def parse(flag: str, value: Any) -> tuple[str, ...]:
        for name in (found := items(flag, as_text(value).lower())):
            if name not in valid:
                raise InputError(f"{flag}: {unknown_name(noun, name, valid)}")
        return found

    return Parser(parse, "NAME,NAME…")


def choice(kind: type[StrEnum]) -> Parser:
    def parse(flag: str, value: Any) -> StrEnum:
        if (name := as_text(value).lower()) not in list(kind):
            raise InputError(f"{flag}: {unknown_name('value', name, map(str, kind))}")
        return kind(name)

    return Parser(parse, "|".join(kind))


def _path(flag: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{flag} takes a path, and got a value of type {type(value).__name__}.")
    return Path(value).expanduser()


def _switch(flag: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{flag} takes True or False, and got {value!r}.")
    return bool(value)


PATH = Parser(_path, "PATH")
DATA = Parser(lambda f, value: value if isinstance(value, InMemory) else _path(f, value), "PATH")
SWITCH = Parser(_switch, None, bool)
