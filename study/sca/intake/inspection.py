"""The first look at a file: its checks, and where it leaks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from study.errors import InputError, reading
from study.sca.intake.cleaning import cleaned
from study.sca.intake.inputs import is_recorded
from study.sca.intake.loading import Opened
from study.sca.intake.metadata import check_aes_fields, is_proven, key_notes, labelled_byte
from study.sca.intake.notes import Note, Topic
from study.sca.intake.soundness import check_apart, check_variation
from study.sca.intake.survey import Survey, independent_traces, survey
from study.sca.leakage import AesTarget, Leakage


@dataclass(frozen=True)
class Inspection:
    opened: Opened
    notes: list[Note]
    found: Survey
    labelled: int | None
    """The byte that the stored labels are for."""

    def stored(self, sample: int) -> int:
        """A sample's position in the file."""
        return self.opened.preprocessing.position(sample)


def inspect_traces(opened: Opened, on_progress: Callable[[float], None]) -> Inspection:
    """Checks the traces, and surveys the profiling group. `on_progress` gets the share done."""
    fields = opened.source.profiling.fields
    only_ciphertext = "ciphertext" in fields and not is_recorded(fields, "plaintext")
    target = AesTarget(Leakage.HD if only_ciphertext else Leakage.HW, 0)
    with reading(opened.source.name):
        check_aes_fields(opened.source, target)
        clean = cleaned(opened.source)
        group, rows = clean.source.profiling, np.arange(len(clean.identities))
        check_variation(clean, {"its traces": rows[: group.count]})
        name = target.text_field
        if (group.fields[name] == group.fields[name][0]).all():
            raise InputError(f"its {name} is the same in every trace, so no leakage can show.")
        check_apart(clean, "attack", rows[group.count :], "profiling", rows[: group.count])
        labelled, *_ = [labelled_byte(each) for each in clean.source.groups]
        keep = independent_traces(group, clean.identities[: group.count])
        found = survey(group.only(keep), on_progress)
    notes = [*clean.notes, *key_notes(opened.source)]
    if not keep.all():
        text = f"Not measured: {(~keep).sum():,} traces that are copies, or share one fixed text."
        notes.append(Note(Topic.LEFT_OUT, text))
    counts = [test.snr.traces for test in found.tests if test.snr.classes > 1]
    if (fewest := min(counts, default=keep.sum())) < keep.sum():
        text = (
            "Traces that repeat an input, or a text byte in a run, are averaged and count once:"
            f" {keep.sum():,} count as {fewest:,} or more. The ratios are of these means,"
            " without slow drift."
        )
        notes.append(Note(Topic.SAMPLES, text))
    if opened.source.is_simulated:
        notes.append(Note(Topic.ORIGIN, "These traces are simulated."))
    if is_proven(group.fields):
        text = "The ciphertexts are AES-128 of the plaintexts under the key."
        notes.append(Note(Topic.KEY, text))
    if labelled is not None:
        notes.append(Note(Topic.KEY, f"The stored labels are ours for byte {labelled}."))
    return Inspection(opened, notes, found, labelled)
