"""The two groups of traces that a t-test compares, from a group field or from what is fixed."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from study.sca.aes import Bytes
from study.sca.intake.inputs import hashed, is_fixed
from study.sca.leakage import Fields
from study.traces.source import FIELD_NAMES, GROUP

Members = NDArray[np.bool_]
"""Per trace, whether it belongs to a group."""

FEWEST_PER_GROUP = 5

_PAIR_SHARE = 0.9
"""Two values that hold this share of the traces are both fixed, and the rest are strays."""
_EVIDENT_SHARE = 0.25
"""In a short capture, a value with this share of the traces is fixed if no other comes near."""
_PERIODS = 10
_UNEVEN_CHANCE = 1e-4


@dataclass(frozen=True)
class Groups:
    first: Members
    """The fixed group, or that with the group field's lower value."""
    second: Members
    design: str
    """How they differ, such as "fixed against random plaintext"."""
    passed_over: str | None = None
    """The design that the texts or keys show, if a group field splits the traces otherwise."""

    @property
    def sizes(self) -> tuple[int, int]:
        return int(self.first.sum()), int(self.second.sum())

    @property
    def is_interleaved(self) -> bool:
        return is_interleaved(self.first[self.first | self.second])


def find_groups(fields: Fields) -> Groups | None:
    """By the group field if there is one, and else by a fixed plaintext, ciphertext or key."""
    by_value = _by_fixed_value(fields)
    if GROUP not in fields:
        return by_value
    is_second = fields[GROUP][:, 0] != 0
    stated = Groups(~is_second, is_second, "the two values of the group field")
    if min(stated.sizes) < FEWEST_PER_GROUP:
        return by_value
    if by_value is None:
        return stated
    agrees = any((by_value.first == each).all() for each in (stated.first, stated.second))
    return by_value if agrees else replace(stated, passed_over=by_value.design)


def is_interleaved(members: Members) -> bool:
    """Whether a group is mixed with the other traces over time, so that drift favours neither.

    It is not if the group changes under half as often as in a random order, or if its share
    differs between ten periods of the capture (by a χ² test at 10⁻⁴).

    >>> is_interleaved(np.arange(100) % 2 == 0), is_interleaved(np.arange(100) < 50)
    (True, False)
    """
    share = members.mean()
    variance = share * (1 - share)
    if np.count_nonzero(np.diff(members)) <= variance * len(members):
        return False
    periods = np.array_split(members, min(_PERIODS, len(members)))
    unevenness = sum(len(each) * (each.mean() - share) ** 2 for each in periods) / variance
    return bool(stats.chi2.sf(unevenness, len(periods) - 1) > _UNEVEN_CHANCE)


def _by_fixed_value(fields: Fields) -> Groups | None:
    for name in (name for name in FIELD_NAMES if name in fields):
        groups = _split_by(name, fields[name])
        # Attack traces follow profiling traces under a key of their own, and that is no t-test.
        if groups and (name != "key" or groups.is_interleaved or _has_one_text(fields)):
            return groups
    return None


def _has_one_text(fields: Fields) -> bool:
    return "plaintext" in fields and bool((fields["plaintext"] == fields["plaintext"][0]).all())


def _split_by(name: str, values: Bytes) -> Groups | None:
    """The commonest value against the next, if they are all but alone, or against the rare ones."""
    hashes = hashed(np.zeros(len(values), np.uint64), [values])
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    top, runner_up = np.argsort(-counts, kind="stable")[:2]
    first, rest = which == top, len(values) - counts[top] - counts[runner_up]
    fixed = "fixed" if values[first.argmax()].any() else "fixed (all zero)"
    if rest <= (1 - _PAIR_SHARE) * len(values) and rest < counts[runner_up]:
        groups = Groups(first, which == runner_up, f"{fixed} against fixed {name}")
    else:
        common = is_fixed(which)
        is_evident = counts[top] >= max(_EVIDENT_SHARE * len(values), 3 * counts[runner_up])
        if not (common.any() or is_evident):
            return None
        groups = Groups(first, ~(first | common), f"{fixed} against random {name}")
    return groups if min(groups.sizes) >= FEWEST_PER_GROUP else None
