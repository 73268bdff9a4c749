"""The options of a robustness study."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from study.errors import InputError
from study.options import Panel, as_text, items
from study.robustness.terms import MOST_BUDGETS, AttackName, Norm
from study.runner.request import NamePart, Request, choice_part

_PANEL = Panel("Robustness")


def _budgets(flag: str, value: Any) -> tuple[float, ...]:
    """Budget 0 is always measured.

    >>> _budgets("--budgets", "0, 0.5, 51/255")
    (0.5, 0.2)
    """
    if re.search(r"(?<![0-9./])0,[0-9]+(?![0-9./])", as_text(value)):
        raise InputError(f"{flag} {value} may hold a decimal comma. Write 0.5, and leave out 0.")
    written = items(flag, value)
    pattern = r"[0-9]{1,4}/[1-9][0-9]*|([0-9]{1,4}\.?[0-9]*|\.[0-9]+)(e-0?[0-9])?"
    are_numbers = all(re.fullmatch(pattern, item) for item in written)
    values = tuple(filter(None, (float(Fraction(item)) for item in written if are_numbers)))
    if not 0 < len(values) <= MOST_BUDGETS:
        raise InputError(
            f"{flag} takes up to {MOST_BUDGETS} numbers above 0, such as 0.5,1 or 8/255, and got"
            f" {value!r}."
        )
    return values


@dataclass(frozen=True)
class RobustnessRequest(Request):
    kind = "robustness"

    attacks: tuple[str, ...] | None = _PANEL.names(
        "attack", AttackName, "pgd, or autoattack as well, which is far slower. Default: both."
    )
    norm: Norm | None = _PANEL.choice(Norm, "Default: l2.")
    budgets: tuple[float, ...] | None = _PANEL.option(
        _budgets, "NUMBER,…", "On pixels from 0 to 1, such as 0.5,1 or 8/255. Default: the space's."
    )
    train_images: int | None = _PANEL.number("Default: the space's.", 2)
    test_images: int | None = _PANEL.number("Images to attack. Default: 1000.", 10, 100_000)

    @classmethod
    def of(cls, **values: Any) -> Self:
        if "/" in as_text(values.get("budgets")) and not values.get("norm"):
            raise InputError("Budgets such as 8/255 are usual under L∞. Give --norm linf, or l2.")
        return super().of(**values)

    def name_parts(self) -> list[NamePart]:
        return [choice_part(self.norm, Norm.LINF.value), self.seed_part]
