"""Chooses the filter, the alignment and the level together, since each can hide the others.

A look without labels proposes a few routes. Only if there are any is the judge asked.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from study.traces.options import Align, Switch
from study.traces.preprocessing import misalignment
from study.traces.preprocessing.alignment import LONGEST_REFERENCE, Alignment
from study.traces.preprocessing.filtering import Filter
from study.traces.preprocessing.fitting import Check, Evidence, Fitting, Proposal, Tried
from study.traces.preprocessing.group_match import GroupMatch, group_match
from study.traces.preprocessing.interference import interference, tones_alone
from study.traces.preprocessing.levelling import levelling
from study.traces.preprocessing.sampling import loaded, look_at, spread_over
from study.traces.preprocessing.step import Rows, Step
from study.traces.preprocessing.warping import Warp
from study.traces.source import TraceGroup

_CLEARLY_MORE = 1.2
_CLEARLY_LESS = 0.85
_JUDGED = 6_000, 6_000_000
_JUDGED_AGAIN = 40_000, 40_000_000
"""The most traces and values that are judged: at first, and if those showed nothing."""
_FEWEST_JUDGED = 50


class _Look(NamedTuple):
    """A sample of each group."""

    profiling: Rows
    attack: Rows | None

    def after(self, proposal: Proposal | None) -> "_Look":
        if proposal is None:
            return self
        change = proposal.step.changed
        return _Look(change(self.profiling), None if self.attack is None else change(self.attack))


class _Route(NamedTuple):
    """In the order in which they are applied."""

    filter: Proposal | None = None
    alignment: Proposal | None = None
    level: Proposal | None = None

    @property
    def steps(self) -> list[Step]:
        return [each.step for each in self if each]

    @property
    def handicap(self) -> float:
        """What its leakage is divided by: a step must earn its place, unless it is needed."""
        factors = [
            _CLEARLY_LESS if each.evidence >= Evidence.NEEDED else _CLEARLY_MORE
            for each in self
            if each
        ]
        # A shift may suit the one leak that the judge sees, and leave all others out of step.
        is_warp = self.alignment and isinstance(self.alignment.step, Warp)
        return float(np.prod(factors)) * (_CLEARLY_LESS if is_warp else 1)

    @property
    def is_clear(self) -> bool:
        return all(each.evidence >= Evidence.CLEAR for each in self if each)


@dataclass
class Repairs:
    """Fits on `fitting`, whose traces have the windows' surroundings. `cut` takes those off."""

    fitting: Fitting
    cut: Callable[[TraceGroup], TraceGroup]
    columns: Rows
    """The samples that `cut` keeps."""
    _judged: int = field(default=0, init=False)

    def chosen(self) -> tuple[list[Step], Tried]:
        profiling, attack = self.fitting.profiling, self.fitting.attack
        look = _Look(look_at(profiling), look_at(attack) if attack and attack.count else None)
        routes = list(self._routes(look))
        route = self._best(routes)
        for proposal in route:
            look = look.after(proposal)
        match = self._group_match(look)
        checks = tuple(self._checks(routes, route, match))
        return [*route.steps, *filter(None, [match])], Tried(checks, self._judged)

    def _routes(self, look: _Look) -> Iterator[_Route]:
        """From the simplest to the one with most steps."""
        asked = self.fitting.options.filter
        if isinstance(asked, tuple):
            forced = Filter.keeping(asked, look.profiling.shape[1])
            yield from self._routes_after(Proposal(forced, Evidence.FORCED), look)
            return
        unfiltered = list(self._routes_after(None, look))
        yield from unfiltered
        if asked is not Switch.OFF:
            yield from self._filtered_routes(look, _clear_alignment(unfiltered))

    def _filtered_routes(self, look: _Look, alignment: Alignment | None) -> list[_Route]:
        """A pattern that has moved looks like hum, and hum hides how it has moved.

        So the filter and the alignment are found in turn, each with the other's last result.
        """
        if not (
            rough := _interference(look, alignment, None) or (alignment and _followed_hum(look))
        ):
            return []
        assert isinstance(rough.step, Filter)
        firsts = [rough]
        if rough.step.bands and rough.step.tones:
            firsts.insert(0, rough._replace(step=replace(rough.step, bands=[])))
        for first in firsts:
            routes = list(self._routes_after(first, look))
            if alignment := _clear_alignment(routes):
                fine = _interference(look, alignment, first)
                if fine is None or fine == first:
                    return routes if fine else []
                return list(self._routes_after(fine, look))
        return routes

    def _routes_after(self, first: Proposal | None, look: _Look) -> Iterator[_Route]:
        options, look = self.fitting.options, look.after(first)
        anchor = int(self.columns[len(self.columns) // 2])
        found = misalignment.alignments(*look, options.align, anchor)
        for alignment in _with_or_without([each for each in found if self._matters(each, look)]):
            level = None
            if options.level is not Switch.OFF:
                level = levelling(*look.after(alignment), options.level is Switch.ON)
            for each in _with_or_without([level] if level else []):
                yield _Route(first, alignment, each)

    def _matters(self, alignment: Proposal, look: _Look) -> bool:
        """False if only the surroundings are out of step."""
        pairs = zip(look, look.after(alignment), strict=True)
        moved = [(a != b)[:, self.columns].mean() for a, b in pairs if a is not None]
        return bool(alignment.evidence is Evidence.FORCED or max(moved) > 0.01)

    def _best(self, routes: Sequence[_Route]) -> _Route:
        if len(routes) == 1:
            return routes[0]
        by_sight = max((each for each in reversed(routes) if each.is_clear), key=_support)
        if self.fitting.judge is None:
            return by_sight
        count = self._affordable(*_JUDGED)
        figures = self._figures(routes, count)
        more = self._affordable(*_JUDGED_AGAIN)
        if not any(figures) and not by_sight.steps and more > 1.5 * count and len(routes) > 1:
            # Untouched traces are the first look's business: only the fullest route gets more.
            figures[-1] = self._figures(routes[-1:], more)[0]
            figures[0] = self._figures(routes[:1], more)[0] if figures[-1] else 0.0
        if not any(figures):
            return by_sight
        merits = [figure / each.handicap for figure, each in zip(figures, routes, strict=True)]
        return routes[int(np.argmax(merits))]

    def _affordable(self, traces: int, values: int) -> int:
        profiling = self.fitting.profiling
        return min(profiling.count, traces, max(_FEWEST_JUDGED, values // profiling.samples))

    def _figures(self, routes: Sequence[_Route], count: int) -> list[float]:
        assert self.fitting.judge
        sample, figures = spread_over(self.fitting.profiling, count), []
        before: tuple[list[Step], TraceGroup] = [], sample
        for route in routes:
            # A route often extends the one before it, whose alignment need not be done again.
            done, traces = before if route.steps[: len(before[0])] == before[0] else ([], sample)
            for step in route.steps[len(done) :]:
                traces = TraceGroup.in_memory(loaded(step.apply(traces)), traces.fields)
            before = route.steps, traces
            figures.append(self.fitting.judge(self.cut(traces)))
        self._judged += len(routes)
        return figures

    def _group_match(self, look: _Look) -> GroupMatch | None:
        options = self.fitting.options
        moves, levels = options.align is not Align.OFF, options.level is not Switch.OFF
        if look.attack is None:
            return None
        return group_match(look.profiling, look.attack, moves, levels)

    def _checks(
        self, routes: Sequence[_Route], route: _Route, match: GroupMatch | None
    ) -> Iterator[Check]:
        options, samples = self.fitting.options, self.fitting.profiling.samples
        is_small = (
            samples < misalignment.FEWEST_SAMPLES
            or self.fitting.profiling.count < misalignment.FEWEST_TRACES
        )
        too_small = "there are too few samples or traces to look for"
        levels = match and (match.offset, match.gain) != (0, 1)
        topics = {
            "alignment": (options.align, "no misalignment was found", match and match.lag),
            "level": (options.level, "offset and gain are steady", levels),
            "filter": (options.filter, "no interference was found", None),
        }
        for topic, (asked, nothing, is_matched) in topics.items():
            proposed = [getattr(each, topic).step for each in routes if getattr(each, topic)]
            if kept := getattr(route, topic):
                yield Check(topic, True, kept.step.describe() + _limit(kept.step, samples))
            elif match and is_matched:
                yield Check(topic, True, match.describe())
            elif asked == Switch.OFF:
                yield Check.turned_off(topic)
            elif proposed:
                why = (
                    "showed no more leakage"
                    if self._judged
                    else "could not be judged without a key"
                )
                yield Check(topic, False, f"traces that were {proposed[-1].describe()} {why}")
            elif is_small and topic != "level":
                sought = "misalignment" if topic == "alignment" else "interference"
                yield Check(topic, False, f"{too_small} {sought}")
            else:
                yield Check(topic, False, nothing)


def _with_or_without(proposals: list[Proposal]) -> list[Proposal | None]:
    is_forced = any(each.evidence is Evidence.FORCED for each in proposals)
    return [*proposals] if is_forced else [None, *proposals]


def _clear_alignment(routes: Sequence[_Route]) -> Alignment | None:
    proposals = (route.alignment for route in reversed(routes))
    steps = (each.step for each in proposals if each and each.evidence >= Evidence.CLEAR)
    return next((step for step in steps if isinstance(step, Alignment)), None)


def _interference(
    look: _Look, alignment: Alignment | None, first: Proposal | None
) -> Proposal | None:
    """What is left beside the pattern, which `alignment` finds in the traces after `first`."""

    def found_in(traces: Rows) -> Proposal | None:
        if alignment:
            match = alignment.match_of(first.step.changed(traces) if first else traces)
            traces = match.with_still_pattern(traces)
        return interference(traces)

    if (found := found_in(look.profiling)) or look.attack is None:
        return found
    found = found_in(look.attack)
    is_clear = found and found.evidence is Evidence.CLEAR
    return found._replace(evidence=Evidence.NEEDED) if found and is_clear else None


def _followed_hum(look: _Look) -> Proposal | None:
    """Tones that are no part of the pattern. Alignment may have put them in step, and hid them."""
    samples = look.profiling.shape[1]
    if not (found := tones_alone(look.profiling)):
        return None
    calm = found.step.changed(look.profiling)
    (shift,) = misalignment.alignments(calm, None, Align.SHIFT, samples // 2)
    assert isinstance(shift.step, Alignment)
    return tones_alone(shift.step.match_of(calm).with_still_pattern(look.profiling))


def _support(route: _Route) -> int:
    return sum(each.evidence for each in route if each)


def _limit(step: Step, samples: int) -> str:
    if isinstance(step, Alignment) and samples > LONGEST_REFERENCE:
        return f", going by {LONGEST_REFERENCE:,} of the samples: --window chooses others"
    return ""
