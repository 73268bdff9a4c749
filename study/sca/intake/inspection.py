"""The first look at a file: its checks, and where it leaks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from study.errors import InputError, reading
from study.sca.intake.cleaning import cleaned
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
    fields = opened.source.profiling.fields
    has_plaintext = "plaintext" in fields and fields["plaintext"].any()
    target = AesTarget(
        Leakage.HD if "ciphertext" in fields and not has_plaintext else Leakage.HW, 0
    )
    with reading(opened.source.name):
        check_aes_fields(opened.source, target)
        clean = cleaned(opened.source)
        group, rows = clean.source.profiling, np.arange(len(clean.identities))
        check_variation(clean, {"its traces": rows[: group.count]})
        if (group.fields[target.text_field] == group.fields[target.text_field][0]).all():
            raise InputError(
                f"its {target.text_field} is the same in every trace, so no leakage can show."
            )
        check_apart(clean, "attack", rows[group.count :], "profiling", rows[: group.count])
        labelled, *_ = [labelled_byte(each) for each in clean.source.groups]
        keep = independent_traces(group, clean.identities[: group.count])
        found = survey(group.only(keep), on_progress)
    notes = [*clean.notes, *key_notes(opened.source)]
    if not keep.all():
        notes.append(
            Note(
                Topic.LEFT_OUT,
                f"Not measured: {(~keep).sum():,} traces that are copies, or share one fixed text.",
            )
        )
    counts = [test.snr.traces for test in found.tests if test.snr.classes > 1]
    if (fewest := min(counts, default=keep.sum())) < keep.sum():
        notes.append(
            Note(
                Topic.SAMPLES,
                "Traces that repeat an input, or a text byte in a run, are averaged and count once:"
                f" {keep.sum():,} count as {fewest:,} or more. The ratios are of these means,"
                " without slow drift.",
            )
        )
    if opened.source.is_simulated:
        notes.append(Note(Topic.ORIGIN, "These traces are simulated."))
    if is_proven(group.fields):
        notes.append(
            Note(Topic.KEY, "The ciphertexts are AES-128 of the plaintexts under the key.")
        )
    if labelled is not None:
        notes.append(Note(Topic.KEY, f"The stored labels are ours for byte {labelled}."))
    return Inspection(opened, notes, found, labelled)
