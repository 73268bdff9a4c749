"""Checks, with what the first look found, that each trace lies beside its own texts."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from study.errors import reading
from study.sca.aes import BLOCK
from study.sca.intake.candidates import aes_targets
from study.sca.intake.inputs import input_numbers, is_fixed
from study.sca.intake.leaks import SnrTest
from study.sca.intake.looking import Look, in_memory
from study.sca.intake.notes import Note, Topic
from study.sca.intake.pairs import BRIEF_WORK, PairLeak, centred_products, search_pairs
from study.sca.intake.slips import Pairing, likeliest_offset
from study.sca.intake.stretches import Stretch, describe_slips, repaired
from study.sca.intake.survey import survey
from study.sca.leakage import AesTarget
from study.traces.source import TraceGroup, TraceSource
from study.words import counted

_PROBED_VALUES = 1 << 22
_SCANNED_ROWS = 1000
_PROBED_HEAD = 250
_PROBE_MARGIN = 2
"""A probe's leak must be this many times the threshold, since rows are moved on its word."""
_WITNESS_MARGIN = 1.3
"""A false alarm just passes the threshold, and would not show in the other rows."""
_PAIRING_LEAKS = 16

Witness = SnrTest | PairLeak
"""A leak in one sample, or in the product of two."""


def find_slips(
    look: Look, source: TraceSource, kept: Sequence[NDArray[np.bool_]]
) -> tuple[list[list[Stretch]], list[Note]]:
    """Per group of the uncut file, the stretches that mend it; and what else to say.

    The list is empty if all rows are in step. `kept` marks the rows that passed the checks.
    """
    usable = [
        k & ~is_fixed(input_numbers([g.fields])) for g, k in zip(source.groups, kept, strict=True)
    ]
    leaks: Sequence[Witness]
    if leaks := _witnesses(look):
        return _paired(
            look, source, usable, leaks, Stretch(0, min(look.available, len(usable[0])), 0)
        )
    notes: list[Note] = []
    if not look.survey.tests:
        return [], notes
    for known, moved in _probes(look, source.profiling, usable[0]):
        found = survey(moved, own=look.own, with_shares=False)
        if leaks := _beyond_doubt(found.leaks) or (_masked_in(moved, look) if known.offset else []):
            return _paired(look, source, usable, leaks, known)
        if known.offset and _beyond_doubt(found.doubtful) and not look.survey.significant:
            notes = [_text_elsewhere(known.offset)]
    return [], notes


def _witnesses(look: Look) -> list[Witness]:
    """The leaks to go by, the strongest first.

    Masks that are seldom refreshed give a first-order leak that comes and goes, so a stronger
    product speaks for its byte.
    """
    pairs = [each.pair for each in look.masking.values if each.pair]
    masked = {each.test.key_byte: each.test.peak for each in reversed(pairs)}
    plain = [test for test in look.survey.leaks if test.peak > masked.get(test.key_byte, 0)]
    found: list[tuple[SnrTest, Witness]] = [*((t, t) for t in plain), *((p.test, p) for p in pairs)]
    found.sort(key=lambda each: -each[0].peak)
    return [each for test, each in found if test.peak > _WITNESS_MARGIN * test.threshold]


def _masked_in(traces: TraceGroup, look: Look) -> list[PairLeak]:
    leaks = search_pairs(traces, look.own, BRIEF_WORK).leaks
    return [each for each in leaks if _beyond_doubt([each.test])]


def _paired(
    look: Look,
    source: TraceSource,
    usable: Sequence[NDArray[np.bool_]],
    leaks: Sequence[Witness],
    known: Stretch,
) -> tuple[list[list[Stretch]], list[Note]]:
    """`known` is where in the profiling group the leaks were seen."""
    placed = [
        (each.test, each.spans)
        if isinstance(each, PairLeak)
        else (each, [(each.sample, each.sample + 1)])
        for each in leaks[:_PAIRING_LEAKS]
    ]
    targets, factors = [look.target(test) for test, _ in placed], [spans for _, spans in placed]
    pairings = [
        Pairing(centred_products(look.preprocessing.apply(group), factors), targets, own)
        for group, own in zip(source.groups, usable, strict=True)
    ]
    levels = pairings[0].refined(
        pairings[0].levels(np.arange(known.start, known.stop), known.offset)
    )
    stretches = [pairings[0].stretches(levels)]
    with reading("its attack traces"):
        stretches += [each.stretches(levels, may_be_another=True) for each in pairings[1:]]
    notes = [_NO_LEAK_IN_ATTACK] if stretches[1:] == [None] else []
    return [each or [] for each in stretches] if any(stretches) else [], notes


_NO_LEAK_IN_ATTACK = Note(
    Topic.KEY,
    "The attack traces do not show the leakage that the profiling traces show. If they are of the"
    " same device, check their key, their texts and their trigger. If not, study them by"
    " themselves.",
)


def slip_notes(slips: Sequence[Sequence[Stretch]], source: TraceSource) -> Iterator[Note]:
    """`source` is the file as it is stored."""
    for role, group, own in zip(("profiling", "attack"), source.groups, slips, strict=False):
        if own:
            where = f" of the {role} group" if source.attack else ""
            lost = counted(group.count - sum(stop - start for start, stop, _ in own), "trace")
            yield Note(
                Topic.LEFT_OUT,
                f"The texts{where} have slipped: {describe_slips(own)}. They are paired anew,"
                f" which leaves out {lost}.",
            )


def _text_elsewhere(offset: int) -> Note:
    """A device may handle one row's text during the next, so the rows are not moved for it."""
    side = "earlier" if offset < 0 else "later"
    return Note(
        Topic.KEY,
        f"The traces show the texts of {counted(abs(offset), 'row')} {side}, and not their own."
        " The texts may have slipped from row 0 on, which looks like a safe device: check the"
        " capture script.",
    )


def _probes(
    look: Look, group: TraceGroup, usable: NDArray[np.bool_]
) -> Iterator[tuple[Stretch, TraceGroup]]:
    """Traces that a slip would spoil less: the first rows alone, and with the texts moved."""
    count = min(max(_PROBED_VALUES // look.traces.samples, _PROBED_HEAD), look.available)
    head = in_memory(look.preprocessing.apply(group.part(0, count)))
    early = [(_PROBED_HEAD, 0)] if count >= 2 * _PROBED_HEAD else []
    weights = [each for each in aes_targets(head.fields) if each.is_weight]
    targets = [*look.own, *(AesTarget(each, byte) for each in weights for byte in range(BLOCK))]
    hinted = likeliest_offset(head.part(0, min(count, _SCANNED_ROWS)), targets)
    offsets = [each for each in dict.fromkeys((hinted, -1, 1)) if 0 < abs(each) < count]
    for rows, offset in [*early, *((count, each) for each in offsets)]:
        start, stop = max(-offset, 0), rows - max(offset, 0)
        if (keep := usable[start:stop] & usable[start + offset : stop + offset]).any():
            known = Stretch(start, stop, offset)
            yield known, repaired(head, [known]).only(keep)


def _beyond_doubt(tests: Sequence[SnrTest]) -> list[SnrTest]:
    return [test for test in tests if test.peak > _PROBE_MARGIN * test.threshold]
