"""Options, each defined once for the commands and for Python: a field with its help and parser.

A parser takes what was typed, or the same as a Python value.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

from study.errors import InputError, unknown_name

Parse = Callable[[str, Any], Any]
"""Takes an option's flag, for messages, and its value."""


class Option(NamedTuple):
    """How an option is shown in --help, and how its value is read."""

    panel: str
    help: str
    parse: Parse
    metavar: str | None
    typed_as: Any
    """`bool` for a switch, `list[str]` for an option that may be repeated, and else `str`."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Options:
    """A dataclass whose fields come from a `Panel`. `of` parses and checks their values."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls)}

    @classmethod
    def of(cls, **values: Any) -> Self:
        """None, or False for a switch, is the same as leaving an option out."""
        given = ((name, value) for name, value in values.items() if is_given(value))
        return cls(**{n: cls.options()[n].parse(flag(n), value) for n, value in given})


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


def parse_choice(flag: str, value: Any, valid: Iterable[str], noun: str = "value") -> str:
    if (name := as_text(value).lower()) not in list(valid):
        raise InputError(f"{flag}: {unknown_name(noun, name, map(str, valid))}")
    return name


@dataclass(frozen=True)
class Panel:
    """A heading in --help. Each method gives a field of `Options` that is listed under it."""

    title: str

    def option(self, parse: Parse, metavar: str | None, help: str, typed_as: Any = str) -> Any:
        return field(
            default=None, metadata={"option": Option(self.title, help, parse, metavar, typed_as)}
        )

    def switch(self, help: str) -> Any:
        def parse(flag: str, value: Any) -> bool:
            if value not in (True, False):
                raise InputError(f"{flag} takes True or False, and got {value!r}.")
            return bool(value)

        return self.option(parse, None, help, bool)

    def number(self, help: str, low: float, high: float = math.inf, kind: type = int) -> Any:
        def parse(flag: str, value: Any) -> Any:
            with suppress(ValueError):
                if low <= (parsed := kind(as_text(value))) <= high:
                    return parsed
            noun = "whole number" if kind is int else "number"
            span = f"from {low:,} to {high:,}" if high < math.inf else f"of {low:,} or more"
            raise InputError(f"{flag} takes a {noun} {span}, and got {value!r}.")

        return self.option(parse, "N" if kind is int else "NUMBER", help)

    def numbers(self, help: str, example: str, most: float = math.inf) -> Any:
        def parse(flag: str, value: Any) -> tuple[int, ...]:
            written = items(flag, value)
            if not all(re.fullmatch(r"[1-9](_?[0-9]){0,15}", item) for item in written):
                raise InputError(
                    f"{flag} takes whole numbers from 1 without thousands separators, such as"
                    f" {example}, and got {value!r}."
                )
            if max(numbers := tuple(map(int, written))) > most:
                raise InputError(f"{flag} goes up to {most:,}, and got {max(numbers):,}.")
            return numbers

        return self.option(parse, "N,…", f"Such as {example}. {help}")

    def choice(self, kind: type[StrEnum], help: str) -> Any:
        return self.option(
            lambda f, value: kind(parse_choice(f, value, kind)), "|".join(kind), help
        )

    def names(self, noun: str, valid: Iterable[str], help: str) -> Any:
        def parse(flag: str, value: Any) -> tuple[str, ...]:
            return tuple(parse_choice(flag, name, valid, noun) for name in items(flag, value))

        return self.option(parse, "NAME,…", help)

    def path(self, help: str) -> Any:
        def parse(flag: str, value: Any) -> Path | InMemory:
            if not isinstance(value, str | os.PathLike | InMemory):
                raise InputError(f"{flag} takes a path, and got {value!r:.60}.")
            return value if isinstance(value, InMemory) else Path(value).expanduser()

        return self.option(parse, "PATH", help)
