"""Chooses the filter, the alignment and the level together, since each can hide the others.

A look without labels proposes a few routes. Only if there are several is the judge asked.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from study.traces.options import Align, Switch
from study.traces.preprocessing.alignment import LONGEST_REFERENCE, Alignment
from study.traces.preprocessing.fitting import Check, Evidence, Fitting, Tried
from study.traces.preprocessing.group_match import GroupMatch, group_match
from study.traces.preprocessing.misalignment import FEWEST_SAMPLES, FEWEST_TRACES
from study.traces.preprocessing.outliers import Outliers
from study.traces.preprocessing.routes import Look, Route, RouteFinder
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
_RARE = {"outliers": "filter", "polarity": "level", "common_mode": "filter"}
"""Steps that are mentioned only where they were proposed, and the topic that switches each."""


@dataclass
class Repairs:
    """Fits on `fitting`, whose traces have the windows' surroundings. `cut` takes those off."""

    fitting: Fitting
    cut: Callable[[TraceGroup], TraceGroup]
    columns: Rows
    """The samples that `cut` keeps."""
    _judged: int = field(default=0, init=False)

    def chosen(self) -> tuple[list[Step], Tried]:
        options, attack = self.fitting.options, self.fitting.attack
        theirs = look_at(attack) if attack and attack.count else None
        look = Look(look_at(self.fitting.profiling), theirs)
        routes = RouteFinder(options, self.columns).routes(look)
        route, match = self._best(routes), None
        if route.outliers and isinstance(step := route.outliers.step, Outliers):
            route = route._replace(outliers=route.outliers._replace(step=self._counted(step)))
        look = look.along(route)
        if look.attack is not None:
            moves, levels = options.align is not Align.OFF, options.level is not Switch.OFF
            match = group_match(look.profiling, look.attack, moves, levels)
        checks = tuple(self._checks(routes, route, match))
        return [*route.steps, *filter(None, [match])], Tried(checks, self._judged)

    def _counted(self, step: Outliers) -> Outliers:
        for group in filter(None, (self.fitting.profiling, self.fitting.attack)):
            if group.count and not step.is_foreign(look_at(group)):
                some = loaded(spread_over(group, self._affordable(*_JUDGED, group)))
                step = step.counted(some)
        return step

    def _best(self, routes: Sequence[Route]) -> Route:
        clear = [each for each in reversed(routes) if Evidence.POSSIBLE not in each.evidence]
        by_sight = max(clear, key=lambda route: sum(route.evidence))
        if len(routes) == 1 or self.fitting.judge is None:
            return by_sight
        count, more = self._affordable(*_JUDGED), self._affordable(*_JUDGED_AGAIN)
        figures = self._figures(routes, count)
        if not any(figures) and by_sight is routes[0] and more > 1.5 * count:
            # A weak leak may show only after the steps, and only in more traces.
            figures[-1] = self._figures(routes[-1:], more)[0]
            figures[0] = self._figures(routes[:1], more)[0] if figures[-1] else 0.0
        if not any(figures):
            return by_sight
        return routes[int(np.argmax(np.divide(figures, list(map(_handicap, routes)))))]

    def _affordable(self, traces: int, values: int, group: TraceGroup | None = None) -> int:
        group = group or self.fitting.profiling
        return min(group.count, traces, max(_FEWEST_JUDGED, values // group.samples))

    def _figures(self, routes: Sequence[Route], count: int) -> list[float]:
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

    def _checks(
        self, routes: Sequence[Route], route: Route, match: GroupMatch | None
    ) -> Iterator[Check]:
        options, traces = self.fitting.options, self.fitting.profiling
        is_small = traces.samples < FEWEST_SAMPLES or traces.count < FEWEST_TRACES
        none = (
            "there are too few samples or traces to look for {}" if is_small else "no {} was found"
        )
        topics = {
            "alignment": (options.align, none.format("misalignment"), match and match.lag),
            "level": (options.level, "offset and gain are steady", match and match.levels),
            "filter": (options.filter, none.format("interference"), None),
        }
        why = "showed no more leakage" if self._judged else "could not be judged without a key"
        for kind, topic in _RARE.items():
            tried = [getattr(each, kind).step for each in routes if getattr(each, kind)]
            if kept := getattr(route, kind):
                yield Check(topic, True, kept.step.describe())
            elif tried:
                yield Check(topic, False, f"mending the {kind.replace('_', ' ')} {why}")
        for topic, (asked, nothing, is_matched) in topics.items():
            proposed = [getattr(each, topic).step for each in routes if getattr(each, topic)]
            if kept := getattr(route, topic):
                yield Check(topic, True, kept.step.describe() + _limit(kept.step, traces.samples))
            elif match and is_matched:
                yield Check(topic, True, match.describe())
            elif asked == Switch.OFF:
                yield Check.turned_off(topic)
            elif proposed:
                yield Check(topic, False, f"traces that were {proposed[-1].describe()} {why}")
            elif topic == "alignment" and traces.samples > LONGEST_REFERENCE:
                yield Check(topic, False, f"{nothing} in {LONGEST_REFERENCE:,} of the samples")
            else:
                yield Check(topic, False, nothing)


def _handicap(route: Route) -> float:
    """What its leakage is divided by: a step must earn its place, unless it is needed."""
    factors = [
        _CLEARLY_LESS if each >= Evidence.NEEDED else _CLEARLY_MORE for each in route.evidence
    ]
    # A shift may suit the one leak that the judge sees, and leave all others out of step.
    is_warp = route.alignment and isinstance(route.alignment.step, Warp)
    return math.prod(factors) * (_CLEARLY_LESS if is_warp else 1)


def _limit(step: Step, samples: int) -> str:
    if isinstance(step, Alignment) and samples > LONGEST_REFERENCE:
        return f", going by {LONGEST_REFERENCE:,} of the samples: --window chooses others"
    return ""
