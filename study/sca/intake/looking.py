"""The first look: prepares the profiling traces, surveys them, and checks that the rows pair up."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from study.errors import reading
from study.sca.aes import BLOCK
from study.sca.intake.candidates import aes_targets
from study.sca.intake.inputs import TEXTS, input_numbers, is_first, is_fixed, is_recorded
from study.sca.intake.leaks import SnrTest, Survey
from study.sca.intake.notes import Note, Topic
from study.sca.intake.pairs import BRIEF_WORK, search_pairs
from study.sca.intake.slips import Pairing, likeliest_offset
from study.sca.intake.stretches import Stretch, describe_slips, repaired
from study.sca.intake.survey import survey
from study.sca.intake.tvla import Tvla, tvla
from study.sca.leakage import AesTarget, Target, target_named
from study.traces.options import PreparationOptions
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.without_text import WithoutText
from study.traces.source import TraceGroup, TraceSource
from study.words import counted

MOST_VALUES = 300_000_000
"""Of a larger capture, the first look takes so many values: whole traces, from all over it."""

_FEWEST_TRACES = 2000
_SAMPLED_RUNS = 20
_HELD_BYTES = 1 << 27
"""A capture this small is read once. Seeking in a compressed one costs as much as reading it."""
_PROBED_VALUES = 1 << 22
_SCANNED_ROWS = 1000
_PROBED_HEAD = 250
_PROBE_MARGIN = 2
"""A probe's leak must be this many times the threshold, since rows are moved on its word."""
_PAIRING_LEAKS = 16
_UNCOVERED = 1.5


@dataclass(frozen=True)
class Look:
    """A survey of some profiling traces, after the preprocessing that they called for."""

    preprocessing: Preprocessing
    survey: Survey
    traces: TraceGroup
    """Those that were surveyed, as prepared."""
    available: int
    own: Sequence[Target]
    """The user's own labels, for each part of the key."""
    for_networks: Preprocessing
    """`preprocessing`, without the steps that read a text."""
    strong_texts: Sequence[str] = ()
    """Those that make up much of some sample."""

    def target(self, test: SnrTest) -> Target:
        assert test.byte is not None, "a mask is no target"
        return target_named(test.leakage, test.byte, self.own)


def prepared(
    source: TraceSource, cutting: Preprocessing, options: PreparationOptions, own: Sequence[Target]
) -> Preprocessing:
    """`cutting`, with the steps that these uncut traces call for. No attack label is read."""

    def judge(traces: TraceGroup) -> float:
        found = survey(traces, own=own)
        pairs = () if found.leaks or found.shares else search_pairs(traces, own, BRIEF_WORK).leaks
        return found.strength + sum(math.log1p(each.test.peak) for each in pairs)

    attack = source.attack and replace(source.attack, fields={})
    return cutting.fitted(source.profiling, attack, options, judge)


def look_at(
    source: TraceSource,
    cutting: Preprocessing,
    options: PreparationOptions,
    own: Sequence[Target] = (),
    on_progress: Callable[[float], None] = lambda _: None,
) -> Look:
    """`source` is uncut, and its profiling group has no copies and no fixed text."""
    if sum(group.nbytes for group in source.groups) <= _HELD_BYTES:
        source = source.with_groups(list(map(in_memory, source.groups)))
    steps, count = prepared(source, cutting, options, own), source.profiling.count
    wanted = max(MOST_VALUES // (steps.samples * steps.average), _FEWEST_TRACES)
    runs = np.array_split(np.arange(count), _SAMPLED_RUNS)
    rows = np.concatenate([run[: -(-wanted // _SAMPLED_RUNS)] for run in runs])
    traces = steps.apply(source.profiling.taken(rows))
    # A long trace is surveyed in pieces, and would be prepared again for each.
    traces = traces if steps.is_plain else in_memory(traces)
    found = survey(traces, on_progress, range(BLOCK), own)
    return _beneath_texts(Look(steps, found, traces, count, own, steps))


def _beneath_texts(look: Look) -> Look:
    """A text is known to the attacker, so its leakage comes off if that uncovers the key's."""

    def uncovers(found: Survey) -> bool:
        before = look.survey.sure_peaks
        return any(peak > _UNCOVERED * before.get(key, 0) for key, peak in found.sure_peaks.items())

    distinct = look.traces.only(is_first(input_numbers([look.traces.fields])))
    recorded = (name for name in TEXTS if is_recorded(distinct.fields, name))
    steps = [step for name in recorded if (step := WithoutText.seen_in(distinct, name))]
    for step in steps:
        traces = step.apply(look.traces)
        # The few samples that change are quick to try.
        if not uncovers(survey(in_memory(traces, step.samples), own=look.own, with_shares=False)):
            continue
        if uncovers(found := survey(traces, own=look.own)):
            longer = replace(look.preprocessing, steps=(*look.preprocessing.steps, step))
            look = replace(look, preprocessing=longer, survey=found, traces=traces)
    return replace(look, strong_texts=[step.text for step in steps])


def t_test(traces: TraceGroup, plain: Preprocessing, prepared: Preprocessing) -> Tvla | None:
    """Alignment shows more, and levelling may remove the leak. So the stronger of both counts."""
    candidates = [plain] if prepared == plain else [prepared, plain]
    results = filter(None, (tvla(each.apply(traces)) for each in candidates))
    return max(results, key=lambda each: max(test.peak for test in each.tests), default=None)


def find_slips(
    look: Look, source: TraceSource, kept: Sequence[NDArray[np.bool_]]
) -> tuple[list[list[Stretch]], list[Note]]:
    """Per group of the uncut file, the stretches that mend it; and what else to say.

    The list is empty if all rows are in step. `kept` marks the rows that passed the checks.
    """
    usable = [
        k & ~is_fixed(input_numbers([g.fields])) for g, k in zip(source.groups, kept, strict=True)
    ]
    if leaks := look.survey.leaks:
        return _paired(
            look, source, usable, leaks, Stretch(0, min(look.available, len(usable[0])), 0)
        )
    notes: list[Note] = []
    if not look.survey.tests:
        return [], notes
    for known, found in _probes(look, source.profiling, usable[0]):
        if leaks := _beyond_doubt(found.leaks):
            return _paired(look, source, usable, leaks, known)
        if known.offset and _beyond_doubt(found.doubtful) and not look.survey.significant:
            notes = [_text_elsewhere(known.offset)]
    return [], notes


def _paired(
    look: Look,
    source: TraceSource,
    usable: Sequence[NDArray[np.bool_]],
    leaks: Sequence[SnrTest],
    known: Stretch,
) -> tuple[list[list[Stretch]], list[Note]]:
    """`known` is where in the profiling group the leaks were seen."""
    leaks = leaks[:_PAIRING_LEAKS]
    samples, targets = [test.sample for test in leaks], list(map(look.target, leaks))
    narrow = look.preprocessing.narrowed([(sample, sample + 1) for sample in samples])
    columns = np.searchsorted(np.unique(samples), samples)
    pairings = [
        Pairing(in_memory(narrow.apply(group), columns), targets, own)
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
) -> Iterator[tuple[Stretch, Survey]]:
    """Surveys that a slip would spoil less: of the first rows alone, and with the texts moved."""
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
            moved = repaired(head, [known := Stretch(start, stop, offset)]).only(keep)
            yield known, survey(moved, own=look.own, with_shares=False)


def _beyond_doubt(tests: Sequence[SnrTest]) -> list[SnrTest]:
    return [test for test in tests if test.peak > _PROBE_MARGIN * test.threshold]


def in_memory(group: TraceGroup, columns: NDArray[np.int64] | slice = slice(None)) -> TraceGroup:
    """Reads these samples of the group now."""
    shape = group.count, len(np.arange(group.samples)[columns])
    values, done = np.empty(shape, group.dtype.newbyteorder("=")), 0
    for block in group.blocks():
        values[done : done + len(block)] = block[:, columns]
        done += len(block)
    return TraceGroup.in_memory(values, group.fields)
