"""Failures that the user can mend, as opposed to bugs."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A mistake in an option or a file. The message names the cause and the fix."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong with a file's content becomes a message that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:
        # On damaged files, the libraries raise errors of almost any kind.
        raise InputError(
            f"{name} cannot be read, and may be damaged or cut short: {error!r:.300}"
        ) from error


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """A message for a misspelt name.

    >>> unknown_name("key", "neuron", ["neurons", "filters"])
    "unknown key 'neuron'. Did you mean 'neurons'?"
    """
    names = sorted(valid)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}. Choose from: {', '.join(names)}."
