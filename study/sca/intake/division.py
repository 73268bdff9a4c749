"""Which of a file's traces profile, select and confirm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.sca.intake.inputs import Numbers, is_fixed
from study.sca.intake.measurements import Measurements
from study.sca.intake.notes import Note, Topic
from study.sca.metrics.attack_sets import AttackSets
from study.traces.source import TraceSource
from study.words import counted

Rows = NDArray[np.int64]
"""Positions of traces, counted through a file's profiling group and then its attack group."""
FitSets = Callable[[int], AttackSets]
"""The attack sets for so many traces."""

_WANTED_INPUTS = 96
"""Distinct inputs to attack. Half of them give the 32 S-box inputs that a claim should have."""


@dataclass(frozen=True)
class Division:
    profiling: Rows
    """Profiling sets are the first of these."""
    attack: Rows
    sets: AttackSets
    is_by_input: bool = False
    """It was made by `by_input`, and not `as_acquired`."""
    fixed: int = 0
    """How many of the last `profiling` traces have a fixed input. Only --sizes reaches them."""
    notes: tuple[Note, ...] = ()

    def repeats_inputs(self, inputs: Numbers) -> bool:
        """Whether a model could know a confirmation trace's label by heart."""
        confirming = self.attack[self.sets.confirmation_rows]
        return bool(np.isin(inputs[confirming], inputs[self.profiling]).any())

    def measurements(self, source: TraceSource, size: int) -> Measurements:
        """The first `size` profiling traces, and the attack sets."""
        offset = source.profiling.count if source.attack else 0
        attack = source.groups[-1].taken(self.attack - offset)
        return Measurements(source.profiling.taken(self.profiling[:size]), attack, self.sets)


def as_acquired(count: int, attack_start: int, fit: FitSets) -> Division:
    """The traces before `attack_start` profile, and the attack sets follow them."""
    sets = fit(count - attack_start)
    return Division(np.arange(attack_start), attack_start + np.arange(sets.total), sets)


def by_input(
    inputs: Numbers, group_size: int | None, largest: int | None, fit: FitSets
) -> Division:
    """A division in which no input both profiles and is attacked, for captures that repeat inputs.

    `inputs` are the `input_numbers`. `group_size` is that of the profiling group, if the file has
    an attack group, and `largest` is the largest profiling size asked for. Each side keeps the
    order of acquisition. Traces with a fixed text are never attacked, and profile last.
    """
    fixed = is_fixed(inputs)
    ordinary, spare = np.flatnonzero(~fixed), np.flatnonzero(fixed[:group_size])
    ordinary = ordinary[np.argsort(inputs[ordinary], kind="stable")]
    distinct = len(np.unique(inputs[ordinary]))
    # The attack takes a quarter, or up to half of a short list that is measured many times.
    is_list = 2 * distinct <= len(ordinary)
    share = min(max(_WANTED_INPUTS / distinct, 0.25), 0.5) if is_list else 0.25
    if group_size is None:
        usual = len(ordinary) - int(share * len(ordinary))
        largest = largest or usual
        profiling, attack = np.split(ordinary, [min(largest, max(usual, largest - len(spare)))])
        spare = spare[: largest - len(profiling)]
    else:
        profiling, attack = ordinary[ordinary < group_size], ordinary[ordinary >= group_size]
        profiling = _without_share_of_attack(inputs, profiling, attack, share)
    attack = attack[~np.isin(inputs[attack], inputs[profiling])]
    cause = (
        f"its inputs repeat: {len(inputs):,} traces have {len(np.unique(inputs)):,} pairs of key"
        " and text, and no pair may both profile and be attacked."
    )
    if not len(attack) or not len(profiling):
        raise InputError(f"{cause} Lower the largest of --sizes, or measure with more texts.")
    try:
        sets = fit(len(attack))
    except InputError as error:
        raise InputError(f"{cause} {error}") from error
    halves = np.split(attack[: sets.total], [sets.selection_rows.stop])
    return Division(
        np.concatenate([np.sort(profiling), spare]),
        np.concatenate([np.sort(rows) for rows in halves]),
        sets,
        is_by_input=True,
        fixed=len(spare) if group_size else 0,
        notes=_notes(inputs, fixed, profiling, attack),
    )


def _without_share_of_attack(inputs: Numbers, profiling: Rows, attack: Rows, share: float) -> Rows:
    """The profiling rows, less `share` of them if the attack group mostly replays their inputs."""
    if 2 * np.isin(inputs[attack], inputs[profiling]).sum() <= len(attack):
        return profiling
    replayed = profiling[np.isin(inputs[profiling], inputs[attack])]
    given = replayed[-max(int(share * len(profiling)), 1) :]
    return profiling[~np.isin(inputs[profiling], inputs[given])]


def _notes(
    inputs: Numbers, fixed: NDArray[np.bool_], profiling: Rows, attack: Rows
) -> tuple[Note, ...]:
    notes, ordinary = [], int((~fixed).sum())
    if fixed.any():
        notes.append(
            f"Set aside {counted(int(fixed.sum()), 'trace')} with a fixed text. They are not"
            " attacked, and profile only if --sizes asks for more than the others give."
        )
    if (distinct := len(np.unique(inputs[~fixed]))) < ordinary:
        left_out = ordinary - len(profiling) - len(attack)
        rest = f", which leaves out {counted(left_out, 'trace')}" if left_out else ""
        notes.append(
            f"Inputs repeat: {ordinary:,} traces have {distinct:,} pairs of key and text."
            f" {len(np.unique(inputs[attack])):,} pairs are attacked and never profile{rest}."
        )
    return tuple(Note(Topic.SPLIT, text) for text in notes)
