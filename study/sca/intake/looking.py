"""The first look: prepares the profiling traces and surveys them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK
from study.sca.intake.inputs import TEXTS, input_numbers, is_first, is_recorded
from study.sca.intake.leaks import SnrTest, Survey
from study.sca.intake.masking import Masking, find_masking
from study.sca.intake.pairs import BRIEF_WORK, search_pairs
from study.sca.intake.survey import survey
from study.sca.intake.tvla import Tvla, tvla
from study.sca.leakage import Target, target_named
from study.traces.options import PreparationOptions
from study.traces.preprocessing.cutting import Average
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.without_text import WithoutText
from study.traces.source import TraceGroup, TraceSource

MOST_VALUES = 300_000_000
"""Of a larger capture, the first look takes so many values: whole traces, from all over it."""

_FEWEST_TRACES = 2000
_SAMPLED_RUNS = 20
_HELD_BYTES = 1 << 27
"""A capture this small is read once. Seeking in a compressed one costs as much as reading it."""
_UNCOVERED = 1.5
_WIDTHS = (4, 16)
_PLAINLY_LEAKS = 0.25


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
    on_pairs: Callable[[float], None] = lambda _: None
    """Gets the share of the pair search that is done."""

    @cached_property
    def masking(self) -> Masking:
        """It takes longer than the survey, and so waits until this look is the chosen one."""
        return find_masking(self.traces, self.survey, self.own, self.on_pairs)

    def target(self, test: SnrTest) -> Target:
        assert test.byte is not None, "a mask is no target"
        return target_named(test.leakage, test.byte, self.own)


def prepared(
    source: TraceSource, cutting: Preprocessing, options: PreparationOptions, own: Sequence[Target]
) -> Preprocessing:
    """`cutting`, with the steps that these uncut traces call for. No attack label is read."""

    attack = source.attack and replace(source.attack, fields={})
    return cutting.fitted(source.profiling, attack, options, partial(_leakage, own=own))


def _leakage(traces: TraceGroup, own: Sequence[Target]) -> float:
    """By which preprocessing is judged.

    Aligned on their own leaks, two shares get sharper and mixed up. Means of samples show whether
    the traces as they were held more.
    """
    found = survey(traces, own=own)
    if found.shares:
        means = (Average(each).apply(traces) for each in _WIDTHS if each <= traces.samples)
        return max([found.strength, *(survey(each, own=own).strength for each in means)])
    sure = sum(found.sure_peaks.values())
    pairs = search_pairs(traces, own, BRIEF_WORK).leaks if sure < _PLAINLY_LEAKS else ()
    return found.strength + sum(math.log1p(each.test.peak) for each in pairs)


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


def in_memory(group: TraceGroup, columns: NDArray[np.int64] | slice = slice(None)) -> TraceGroup:
    """Reads these samples of the group now."""
    shape = group.count, len(np.arange(group.samples)[columns])
    values, done = np.empty(shape, group.dtype.newbyteorder("=")), 0
    for block in group.blocks():
        values[done : done + len(block)] = block[:, columns]
        done += len(block)
    return TraceGroup.in_memory(values, group.fields)
