"""What may change when a run goes on."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from study.errors import InputError
from study.options import flag

_Value = TypeVar("_Value")


def unchanged(option: str, asked: _Value | None, stored: Any, default: _Value) -> _Value:
    """A setting that stays as it is for the life of a run."""
    if stored is None:
        return default if asked is None else asked
    if asked is not None and asked != stored:
        raise incomparable(f"{option} is {stored} in this run, and is now {asked}")
    kept: _Value = stored
    return kept


def incomparable(change: str) -> InputError:
    return InputError(
        f"{change}. New rows could not be compared with the old: undo that, or give another --out."
    )


def check_same_space(name: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    for key in {**before, **now}:
        if before.get(key) != now.get(key):
            raise incomparable(
                f"{key} of space {name} is {before.get(key)} in this run, and is now {now.get(key)}"
            )


def keeping(request: object, stored: Mapping[str, Any]) -> Callable[[str, Any], Any]:
    """`unchanged`, for the options that have the same name in the request and in study.json."""
    return lambda name, default: unchanged(
        flag(name), getattr(request, name), stored.get(name), default
    )


def check_same_data(stored: Mapping[str, Any] | None, noun: str, name: str, identity: str) -> None:
    if stored and stored["fingerprint"] != identity:
        raise incomparable(
            f"--data was {stored['name']} in this run, and the {noun} of {name} differ"
        )
