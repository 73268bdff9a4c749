"""A file by itself: its checks, and where it leaks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from study.errors import InputError, reading
from study.sca.first_look import key_part
from study.sca.intake.candidates import aes_targets
from study.sca.intake.cleaning import Cleaned, cleaned
from study.sca.intake.leaks import Form
from study.sca.intake.loading import Opened
from study.sca.intake.looking import Look, look_at, t_test
from study.sca.intake.masking import MaskedValue
from study.sca.intake.metadata import (
    any_target,
    check_aes_fields,
    is_proven,
    key_bits,
    key_notes,
    labelled_byte,
)
from study.sca.intake.notes import DECRYPTION, Note, Topic
from study.sca.intake.slip_search import find_slips, slip_notes
from study.sca.intake.soundness import check_apart, check_variation
from study.sca.intake.survey import independent_traces
from study.sca.intake.tvla import Tvla
from study.sca.intake.tvla_groups import find_groups
from study.sca.leakage import Target
from study.traces.options import PreparationOptions
from study.traces.source import TraceGroup, TraceSource


@dataclass(frozen=True)
class Inspection:
    opened: Opened
    notes: list[Note]
    look: Look
    masked: Sequence[MaskedValue]
    labelled: int | None
    """The byte that the stored labels are for."""
    traces: TraceGroup
    """The profiling group with every stored sample, less the rows that failed the checks."""
    tvla: Tvla | None

    def stored(self, sample: int) -> int:
        """A prepared sample's position in the file."""
        return self.look.preprocessing.position(sample)


def inspect_traces(
    opened: Opened,
    options: PreparationOptions,
    own: Sequence[Target],
    mends_slips: bool,
    on_progress: Callable[[float], None],
    on_pairs: Callable[[float], None] = lambda _: None,
) -> Inspection:
    """Checks the traces, and looks at the profiling group.

    `on_progress` gets the share of the survey that is done, and `on_pairs` that of the pair search.
    """

    def look_into(file: Opened, clean: Cleaned) -> tuple[Look, TraceSource]:
        uncut = clean.same_rows_of(file.uncut)
        keep = independent_traces(uncut.profiling, clean.identities[: uncut.profiling.count])
        source = uncut.with_groups([uncut.profiling.only(keep), *uncut.groups[1:]])
        look = look_at(source, file.preprocessing, options, own, on_progress)
        return replace(look, on_pairs=on_pairs), uncut

    with reading(opened.source.name):
        fields = opened.source.profiling.fields
        has_groups = find_groups(fields) is not None
        # A t-test needs neither key nor text.
        is_aes = not own and (bool(aes_targets(fields)) or not has_groups)
        if is_aes:
            check_aes_fields(opened.source, any_target(fields))
        clean = _checked(opened)
        if not has_groups:
            _check_text_varies(clean.source.profiling, own[0] if own else any_target(fields))
        labelled, *_ = [labelled_byte(each) if is_aes else None for each in clean.source.groups]
        look, uncut = look_into(opened, clean)
        slips, doubts = find_slips(look, opened.uncut, clean.kept) if mends_slips else ([], [])
        if slips:
            mended = opened.repaired(slips)
            look, uncut = look_into(mended, clean := cleaned(mended.source))
        masked = look.masking.values
        tested = t_test(uncut.profiling, opened.preprocessing, look.for_networks)
    notes = [*slip_notes(slips, opened.source), *clean.notes, *doubts]
    notes += _counting_notes(look, uncut.profiling.count)
    notes += _aes_notes(opened, labelled) if is_aes else []
    if opened.source.is_simulated:
        notes.append(Note(Topic.ORIGIN, "These traces are simulated."))
    return Inspection(opened, notes, look, masked, labelled, uncut.profiling, tested)


def _check_text_varies(group: TraceGroup, target: Target) -> None:
    texts = group.fields[name := target.text_field]
    if (texts == texts[0]).all():
        raise InputError(f"its {name} is the same in every trace, so no leakage can show.")


def _checked(opened: Opened) -> Cleaned:
    clean = cleaned(opened.source)
    group, rows = clean.source.profiling, np.arange(len(clean.identities))
    check_variation(clean, {"its traces": rows[: group.count]})
    check_apart(clean, "attack", rows[group.count :], "profiling", rows[: group.count])
    return clean


def _counting_notes(look: Look, count: int) -> list[Note]:
    notes, surveyed = [], look.traces.count
    if look.available < count:
        what = "traces that are copies, or share one fixed text"
        notes.append(Note(Topic.LEFT_OUT, f"Not measured: {count - look.available:,} {what}."))
    if surveyed < look.available:
        text = f"Measured on a sample: {surveyed:,} of {look.available:,} traces."
        notes.append(Note(Topic.LEFT_OUT, f"{text} With a narrower --window, more are taken."))
    lines = (test for test in look.survey.tests if test.form is Form.LINE and test.snr.levels > 1)
    if (fewest := min((test.snr.traces for test in lines), default=surveyed)) < surveyed:
        text = (
            "Traces that repeat an input, or a text byte in a run, are averaged and count once:"
            f" {surveyed:,} count as {fewest:,} or more. The ratios are of these means,"
            " without slow drift."
        )
        notes.append(Note(Topic.SAMPLES, text))
    return notes


def _aes_notes(opened: Opened, labelled: int | None) -> list[Note]:
    fields = opened.source.profiling.fields
    bits = key_bits(fields) or 128
    proven = f"The ciphertexts are AES-{bits} of the plaintexts under the key."
    texts = [
        proven if is_proven(fields) else "",
        key_part(bits),
        "" if labelled is None else f"The stored labels are ours for byte {labelled}.",
    ]
    notes = [*key_notes(opened.source), *([DECRYPTION] if opened.decrypts else [])]
    return notes + [Note(Topic.KEY, text) for text in texts if text]
