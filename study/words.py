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


def duration(seconds: float) -> str:
    """
    >>> duration(42), duration(200), duration(7200), duration(400_000)
    ('42 s', '3 min', '2.0 h', '4.6 days')
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.1f} days"
