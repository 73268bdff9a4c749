"""Failures that the user can mend, as opposed to bugs."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A mistake in an option or a file. The message names the cause and the fix."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """A message for a misspelt name.

    >>> unknown_name("key", "neuron", ["neurons", "filters"])
    "unknown key 'neuron'. Did you mean 'neurons'?"
    """
    names = sorted(valid)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}. Choose from: {', '.join(names)}."
