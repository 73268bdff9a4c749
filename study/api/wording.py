"""The commands' messages, reworded for someone who called a function."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from study.errors import InputError
from study.studies import OPTIONS

_VALUE = (
    r"[A-Z]{2,}(?::[A-Z]+)?|N|\w+=[\w:=/]*\w|\d+(?:[:,]\w+)*|all|optuna|paper|pgd|linf|off|keep"
)
_OPTION = re.compile(rf"(?<![\w/-])--([a-z][a-z-]*)(?: ({_VALUE})\b)?")
_COMMAND = re.compile(r"\b(the|every|the study's) command\b")


def in_python(message: str) -> str:
    """
    >>> in_python("Lower --attack-sets, or repeat the command with --sizes 500 --field key=none.")
    "Lower `attack_sets`, or repeat the call with sizes=500 field={'key': 'none'}."
    """
    return _COMMAND.sub(r"\1 call", _OPTION.sub(_argument, message))


def _argument(found: re.Match[str]) -> str:
    name, value = found[1].replace("-", "_"), found[2]
    if name not in (*OPTIONS, "under_fit", "over_fit", "over_ratio", "score"):
        return found[0]
    if value is None:
        return f"`{name}`"
    role, is_role, array = value.partition("=")
    if is_role:
        return f"{name}={ {role: array}!r}"
    return f"{name}={value}" if value.isdigit() or value == "N" else f"{name}={value!r}"


@contextmanager
def errors_in_python() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(in_python(str(error))) from None
