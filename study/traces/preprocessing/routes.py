"""The combinations of repairs that a look without labels suggests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from study.traces.options import Align, PreparationOptions, Switch
from study.traces.preprocessing.alignment import Alignment
from study.traces.preprocessing.common_mode import common_mode
from study.traces.preprocessing.filtering import Filter
from study.traces.preprocessing.fitting import Evidence, Proposal
from study.traces.preprocessing.interference import interference
from study.traces.preprocessing.levelling import levelling
from study.traces.preprocessing.misalignment import alignments
from study.traces.preprocessing.outliers import Outliers, outliers
from study.traces.preprocessing.polarity import polarity
from study.traces.preprocessing.step import Rows, Step

_LEAST_MOVED = 0.01
"""The share of the windows' values that an alignment must change to be worth a try."""


class Look(NamedTuple):
    """A sample of each group."""

    profiling: Rows
    attack: Rows | None

    def after(self, proposal: Proposal | None) -> "Look":
        if proposal is None:
            return self
        step, attack = proposal.step, self.attack
        if attack is not None and not (isinstance(step, Outliers) and step.is_foreign(attack)):
            attack = step.changed(attack)
        return Look(step.changed(self.profiling), attack)

    def along(self, route: "Route") -> "Look":
        return reduce(Look.after, route, self)


class Route(NamedTuple):
    """In the order in which they are applied."""

    outliers: Proposal | None = None
    polarity: Proposal | None = None
    common_mode: Proposal | None = None
    filter: Proposal | None = None
    alignment: Proposal | None = None
    level: Proposal | None = None

    @property
    def steps(self) -> list[Step]:
        return [each.step for each in self if each]

    @property
    def evidence(self) -> list[Evidence]:
        return [each.evidence for each in self if each]


@dataclass(frozen=True)
class RouteFinder:
    options: PreparationOptions
    columns: Rows
    """The samples of the user's windows. The others are their surroundings."""

    def routes(self, look: Look) -> list[Route]:
        """The first has only the forced steps, and the last has most."""
        routes = self._upright(look)
        if self.options.filter is Switch.OFF or not (found := outliers(*look)):
            return routes
        # A few traces with delays or hum look like garbage, and are better mended than replaced.
        clear = (each for each in routes if each.steps and Evidence.POSSIBLE not in each.evidence)
        if any(not outliers(*look.along(each)) for each in clear):
            return routes
        cleaned = [each._replace(outliers=found) for each in self._upright(look.after(found))]
        return _doubted(routes) + cleaned

    def _upright(self, look: Look) -> list[Route]:
        routes = self._usual(look)
        if self.options.level is not Switch.OFF:
            aligned = _clear_alignment(routes)
            if found := polarity(*look, aligned.pattern if aligned and not aligned.start else None):
                turned = look.after(found)
                later = self._quiet(turned, self._usual(turned))
                return _doubted(routes) + [each._replace(polarity=found) for each in later]
        return self._quiet(look, routes)

    def _quiet(self, look: Look, routes: list[Route]) -> list[Route]:
        """With those that damp common-mode noise, if none of `routes` does as well."""
        ours = Look(look.profiling, None)
        rivals = (ours.along(each).profiling for each in routes)
        if self.options.filter is Switch.OFF:
            # Even if the noise must stay, it is no reason to align.
            return _doubted(routes) if common_mode(look.profiling, rivals) else routes
        if not (found := common_mode(look.profiling, rivals)):
            return routes
        damped = [each._replace(common_mode=found) for each in self._usual(look.after(found))]
        return _doubted(routes) + damped

    def _usual(self, look: Look) -> list[Route]:
        """Those of filter, alignment and level."""
        if isinstance(band := self.options.filter, tuple):
            forced = Filter.keeping(band, look.profiling.shape[1])
            return list(self._after(Proposal(forced, Evidence.FORCED), look))
        unfiltered = list(self._after(None, look))
        if self.options.filter is Switch.OFF:
            return unfiltered
        return unfiltered + self._filtered(look, _clear_alignment(unfiltered))

    def _filtered(self, look: Look, alignment: Alignment | None) -> list[Route]:
        """A pattern that has moved looks like hum, and hum hides how it has moved.

        So the filter and the alignment are found in turn, each with the other's last result.
        """
        rough = _interference(look, alignment, None) or (alignment and _followed_hum(look))
        if not rough:
            return []
        if self.options.align is Align.OFF and alignments(look.profiling, None, None, 0):
            # Jitter that was left in on purpose is no reason to filter.
            return list(self._after(rough._replace(evidence=Evidence.POSSIBLE), look))
        firsts = [rough]
        if isinstance(rough.step, Filter) and rough.step.bands and rough.step.tones:
            firsts.insert(0, rough._replace(step=replace(rough.step, bands=[], trend=False)))
        for first in firsts:
            routes = list(self._after(first, look))
            if alignment := _clear_alignment(routes):
                if (fine := _interference(look, alignment, first)) is None:
                    return []
                return routes if fine == first else list(self._after(fine, look))
        return routes

    def _after(self, first: Proposal | None, look: Look) -> Iterator[Route]:
        options, look = self.options, look.after(first)
        found = alignments(*look, options.align, int(self.columns[len(self.columns) // 2]))
        for alignment in _with_or_without(found):
            aligned, level = look.after(alignment), None
            if (
                alignment
                and alignment.evidence < Evidence.FORCED
                and not self._differ(look, aligned)
            ):
                continue
            if options.level is not Switch.OFF:
                level = levelling(*aligned, options.level is Switch.ON)
            for each in _with_or_without([level] if level else []):
                yield Route(filter=first, alignment=alignment, level=each)

    def _differ(self, before: Look, after: Look) -> bool:
        """False if only the surroundings were out of step."""
        pairs = ((a, b) for a, b in zip(before, after, strict=True) if a is not None)
        return any((a != b)[:, self.columns].mean() > _LEAST_MOVED for a, b in pairs)


def _doubted(routes: Sequence[Route]) -> list[Route]:
    """For routes that another fault may have suggested: each step must now earn its place."""

    def doubted(proposal: Proposal | None) -> Proposal | None:
        if proposal is None or proposal.evidence is Evidence.FORCED:
            return proposal
        return proposal._replace(evidence=Evidence.POSSIBLE)

    return [Route(*map(doubted, route)) for route in routes]


def _with_or_without(proposals: list[Proposal]) -> list[Proposal | None]:
    is_forced = any(each.evidence is Evidence.FORCED for each in proposals)
    return [*proposals] if is_forced else [None, *proposals]


def _clear_alignment(routes: Sequence[Route]) -> Alignment | None:
    proposals = (route.alignment for route in reversed(routes))
    steps = (each.step for each in proposals if each and each.evidence >= Evidence.CLEAR)
    return next((step for step in steps if isinstance(step, Alignment)), None)


def _interference(
    look: Look, alignment: Alignment | None, first: Proposal | None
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


def _followed_hum(look: Look) -> Proposal | None:
    """Hum or wander that is no part of the pattern. Alignment can follow it, and so hide it."""

    def narrow(traces: Rows) -> Proposal | None:
        found = interference(traces)
        is_wide = found and found.evidence is Evidence.POSSIBLE
        return interference(traces, with_bands=False) if is_wide else found

    if not (found := narrow(look.profiling) or interference(look.profiling)):
        return None
    calm = found.step.changed(look.profiling)
    (shift,) = alignments(calm, None, Align.SHIFT, 0)
    assert isinstance(shift.step, Alignment)
    return narrow(shift.step.match_of(calm).with_still_pattern(look.profiling))
