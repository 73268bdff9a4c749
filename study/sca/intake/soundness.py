"""Refuses traces on which a leaking device would look safe, or a safe one broken."""

import math
from collections.abc import Mapping

import numpy as np

from study.errors import InputError
from study.sca.intake.cleaning import Cleaned
from study.sca.intake.division import Division, Rows
from study.sca.intake.inputs import input_numbers
from study.sca.intake.measurements import Measurements
from study.sca.leakage import Target
from study.words import counted

_FEWEST_VALUES = 32
_FEWEST_PAIRS = 16
"""With fewer S-box inputs than the first, only a strong model leads by more than luck could. A
short list of inputs may go down to the second."""
_SHARE_OF_VALUES = 0.75
"""A narrow S-box has fewer inputs than those, and this share of them will do."""
_FEWEST_BITS = 24
"""Each S-box input gives at most log2(guesses) bits of evidence, and a claim needs some 10."""


def check_split(traces: Cleaned, division: Division, size: int) -> None:
    """Refuses identical traces, and copies on two sides. `size` is the largest profiling size."""
    sets, attack = division.sets, division.attack
    parts = {"the profiling traces": division.profiling[:size]}
    for index in range(sets.sets):
        parts[f"the traces of attack set {index + 1}"] = attack[sets.rows(index)]
    check_variation(traces, parts)
    check_apart(traces, "attack", attack, "profiling", division.profiling)
    if sets.sets > 1:
        confirmation, selection = attack[sets.confirmation_rows], attack[sets.selection_rows]
        check_apart(traces, "confirmation", confirmation, "selection", selection)


def check_variation(traces: Cleaned, parts: Mapping[str, Rows]) -> None:
    for name, rows in parts.items():
        if len(rows) > 1 and np.ptp(traces.row_hashes[rows]) == 0:
            raise InputError(f"{name} are identical, so nothing can leak. Check the export.")


def check_apart(traces: Cleaned, name: str, rows: Rows, other_name: str, others: Rows) -> None:
    if (repeated := np.isin(traces.identities[rows], traces.identities[others])).any():
        raise InputError(
            f"{repeated.sum():,} {name} traces repeat {other_name} traces (the first is trace"
            f" {rows[repeated.argmax()]}), so a model could seem to find the key from memory."
            " Remove them."
        )


def check_texts(split: Measurements, target: Target) -> None:
    """Refuses texts that vary too little to tell the key from luck, or to learn from."""
    values, inputs = target.keyed_bytes(split.attack.fields), input_numbers([split.attack.fields])
    for_a_claim = _FEWEST_BITS / math.log2(target.guesses)
    wanted = min(_FEWEST_VALUES, max(_SHARE_OF_VALUES * target.guesses, for_a_claim))
    wider = " Or let --labels guess two parts at once." if for_a_claim > target.guesses else ""
    for rows in (split.sets.selection_rows, split.sets.confirmation_rows):
        count = len(values[rows])
        distinct, pairs = (len(np.unique(each[rows])) for each in (values, inputs))
        if distinct < (needed := min(wanted, max(pairs // 2, _FEWEST_PAIRS), count / 2)):
            repeats = f", which repeat {counted(pairs, 'input')}" if pairs < count else ""
            raise InputError(
                f"the attacked text byte takes only {distinct} value(s) in {count:,} attack"
                f" traces{repeats}. It takes {math.ceil(needed)} to tell the key from luck: check"
                " the export, leave the attack more traces (--sizes, --attack-sets 1), choose"
                f" another --byte, or measure with more random texts.{wider}"
            )
    if np.ptp(target.true_labels(split.profiling.fields)) == 0:
        raise InputError(
            "all profiling traces have the same label, so there is nothing to learn. Check the"
            " texts."
        )
