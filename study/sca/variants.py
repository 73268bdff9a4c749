"""The names of the variants: a regularizer's, one per strength, and those after a setback."""

import math

from study.sca.tweaks import Tweak

NEW_SEED = "new_seed"
"""The baseline again, at the two sizes of a seeming setback.

These are no repeats of the baseline: only suspect models get them, which would bias every statistic
over models, and no regularizer has their seeds.
"""
FOLLOW_UPS = (NEW_SEED, *Tweak)
"""The variants that only a setback calls for."""
_AT = "@"


def strength_text(strength: float) -> str:
    """Exact, so that no two strengths share it, and without the + that marks a derived row.

    >>> [strength_text(each) for each in (0.1, 2.0, 1e-5, 1e20)]
    ['0.1', '2', '1e-05', '1e20']
    """
    return repr(float(strength)).removesuffix(".0").replace("+", "")


def variant_at(regularizer: str, strength: float) -> str:
    """The variant of one strength in a list.

    >>> variant_at("dropout", 0.25)
    'dropout@0.25'
    """
    return f"{regularizer}{_AT}{strength_text(strength)}"


def strength_in(variant: str) -> float:
    """NaN if the name has none.

    >>> strength_in("dropout@0.25"), strength_in("dropout"), strength_in("dropout@high")
    (0.25, nan, nan)
    """
    try:
        strength = float(variant.partition(_AT)[2])
    except ValueError:
        return math.nan
    return strength if math.isfinite(strength) else math.nan


def remedy_of(variant: str) -> str:
    """
    >>> remedy_of("dropout@0.25"), remedy_of("l2")
    ('dropout', 'l2')
    """
    return variant.partition(_AT)[0]
