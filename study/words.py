"""Small pieces of English for messages."""

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "model"), counted(3000, "model")
    ('1 model', '3,000 models')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    """
    >>> listed("abc")
    'a, b and c'
    """
    *first, last = [*items] or [""]
    return f"{', '.join(first)} and {last}" if first else last
