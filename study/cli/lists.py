"""Options that take several values, separated by commas."""

import math
import re
from fractions import Fraction

from study.errors import InputError, unknown_name
from study.robustness.terms import MOST_BUDGETS, AttackName


def items(option: str, text: str) -> tuple[str, ...]:
    if found := tuple(filter(None, map(str.strip, text.split(",")))):
        return found
    raise InputError(f"{option} is empty. Give it a value, or leave it out.")


def whole_numbers(
    option: str, text: str | None, example: str, most: float = math.inf
) -> tuple[int, ...] | None:
    if text is None:
        return None
    written = items(option, text)
    if not all(re.fullmatch(r"[1-9](_?[0-9]){0,15}", item) for item in written):
        raise InputError(
            f"{option} takes whole numbers without thousands separators, such as {example}, "
            f"and got {text!r}."
        )
    if max(numbers := tuple(map(int, written))) > most:
        raise InputError(f"{option} goes up to {most:,}, and got {max(numbers):,}.")
    return numbers


def attacks(text: str | None) -> tuple[AttackName, ...] | None:
    if text is None:
        return None
    for name in (names := items("--attacks", text.lower())):
        if name not in list(AttackName):
            raise InputError(f"--attacks: {unknown_name('attack', name, map(str, AttackName))}")
    return tuple(map(AttackName, names))


def budgets(text: str | None) -> tuple[float, ...] | None:
    """Budget 0 is always measured.

    >>> budgets("0, 0.5, 51/255")
    (0.5, 0.2)
    """
    if text is None:
        return None
    if re.search(r"(?<![0-9./])0,[0-9]+(?![0-9./])", text):
        raise InputError(f"--budgets {text} may hold a decimal comma. Write 0.5, and leave out 0.")
    written = items("--budgets", text)
    number = r"[0-9]{1,4}/[1-9][0-9]*|([0-9]{1,4}\.?[0-9]*|\.[0-9]+)(e-[0-9])?"
    are_numbers = all(re.fullmatch(number, item) for item in written)
    values = tuple(filter(None, (float(Fraction(item)) for item in written if are_numbers)))
    if not 0 < len(values) <= MOST_BUDGETS:
        raise InputError(
            f"--budgets takes up to {MOST_BUDGETS} numbers above 0, such as 0.5,1 or 8/255, and got"
            f" {text!r}."
        )
    return values


def key_bytes(text: str | None) -> tuple[int | None, bool]:
    """The byte to study, and whether the others follow.

    >>> key_bytes("5"), key_bytes("all"), key_bytes("5,all"), key_bytes(None)
    ((5, False), (None, True), (5, True), (None, False))
    """
    words = () if text is None else items("--byte", text.lower())
    numbers = [word for word in words if word != "all"]
    if len(numbers) > 1 or not set(numbers) <= set(map(str, range(16))):
        raise InputError(f"--byte takes one number from 0 to 15, all, or both, and got {text!r}.")
    return int(numbers[0]) if numbers else None, "all" in words
