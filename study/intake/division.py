"""Which of a file's traces profile, select and confirm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.inputs import Numbers, is_fixed
from study.sca.measurements import Measurements
from study.sca.split import AttackSets
from study.traces.source import TraceSource
from study.words import counted

Rows = NDArray[np.int64]
"""Counted through both groups of a file."""
FitSets = Callable[[int], AttackSets]
"""The attack sets for so many traces."""

_FEWEST_INPUTS = 48
"""To select with, and to confirm with. They give the 32 S-box inputs that a claim needs."""


@dataclass(frozen=True)
class Division:
    profiling: Rows
    """Profiling sets are the first of these."""
    attack: Rows
    sets: AttackSets
    is_by_input: bool = False
    fixed: int = 0
    """How many of the last `profiling` traces have a fixed input. Only --sizes reaches them."""
    notes: tuple[str, ...] = ()

    def measurements(self, source: TraceSource, size: int) -> Measurements:
        offset = source.profiling.count if source.attack else 0
        attack = source.groups[-1].taken(self.attack - offset)
        return Measurements(source.profiling.taken(self.profiling[:size]), attack, self.sets)


def as_acquired(inputs: Numbers, attack_start: int, fit: FitSets) -> Division:
    sets = fit(len(inputs) - attack_start)
    attack = attack_start + np.arange(sets.total)
    repeated = int(np.isin(inputs[attack[sets.confirmation_rows]], inputs[:attack_start]).sum())
    note = (
        f"{counted(repeated, 'confirmation trace')} repeat the key and text of a profiling trace,"
        " so a model could know them by heart: it counts only if it beats a wrong-key control. A"
        " new run keeps repeats apart, if the inputs suffice for --sizes and the attack sets."
    )
    return Division(np.arange(attack_start), attack, sets, notes=(note,) if repeated else ())


def by_input(
    inputs: Numbers, group_size: int | None, largest: int | None, fit: FitSets
) -> Division | None:
    """No input is on two sides, and each side keeps the order of acquisition.

    `group_size` is that of the profiling group, if the file has an attack group. `largest` is the
    largest size asked for. None if that, or the attack sets, would get too few traces or inputs.
    """
    fixed = is_fixed(inputs)
    ordinary, spare = np.flatnonzero(~fixed), np.flatnonzero(fixed[:group_size])
    ordinary = ordinary[np.argsort(inputs[ordinary], kind="stable")]
    if group_size is None:
        usual = len(ordinary) - len(ordinary) // 4
        largest = largest or usual
        profiling, attack = np.split(ordinary, [min(largest, max(usual, largest - len(spare)))])
        spare = spare[: largest - len(profiling)]
    else:
        profiling, attack = ordinary[ordinary < group_size], ordinary[ordinary >= group_size]
        profiling = _without_share_of_attack(inputs, profiling, attack)
    attack = attack[~np.isin(inputs[attack], inputs[profiling])]
    if not len(attack) or len(profiling) + len(spare) < (largest or 1):
        return None
    try:
        sets = fit(len(attack))
    except InputError:
        return None
    halves = np.split(attack[: sets.total], [sets.selection_rows.stop])
    if any(len(np.unique(inputs[rows])) < min(_FEWEST_INPUTS, len(rows) / 2) for rows in halves):
        return None
    return Division(
        np.concatenate([np.sort(profiling), spare]),
        np.concatenate([np.sort(rows) for rows in halves]),
        sets,
        is_by_input=True,
        fixed=len(spare) if group_size else 0,
        notes=_notes(inputs, fixed, len(ordinary) - len(profiling) - len(attack)),
    )


def _without_share_of_attack(inputs: Numbers, profiling: Rows, attack: Rows) -> Rows:
    """If the attack group mostly replays the profiling group, that gives up a quarter."""
    if 2 * np.isin(inputs[attack], inputs[profiling]).sum() <= len(attack):
        return profiling
    replayed = profiling[np.isin(inputs[profiling], inputs[attack])]
    return profiling[~np.isin(inputs[profiling], inputs[replayed[-(len(profiling) // 4 or 1) :]])]


def _notes(inputs: Numbers, fixed: NDArray[np.bool_], left_out: int) -> tuple[str, ...]:
    notes = []
    if fixed.any():
        notes.append(
            f"Set aside {counted(int(fixed.sum()), 'trace')} with a fixed text. They are not"
            " attacked, and profile only if --sizes asks for more than the others give."
        )
    if (distinct := len(np.unique(inputs[~fixed]))) < (~fixed).sum():
        rest = f", which leaves out {counted(left_out, 'trace')}" if left_out else ""
        notes.append(
            f"Inputs repeat: {(~fixed).sum():,} traces have {distinct:,} pairs of key and text. No"
            f" pair both profiles and is attacked{rest}."
        )
    return tuple(notes)
