"""A sequence of steps: fitted once, stored as plain data, and replayed on any traces."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from study.errors import InputError
from study.traces.options import Align, PreparationOptions, Switch, merged
from study.traces.preprocessing.cutting import Average, Keep, Window, Windows, spans_in_words
from study.traces.preprocessing.fitting import TOPICS, Check, Fitting, Judge, Tried
from study.traces.preprocessing.repairs import Repairs
from study.traces.preprocessing.sampling import surroundings
from study.traces.preprocessing.step import Span, Step
from study.traces.preprocessing.steps import STEPS
from study.traces.source import TraceGroup


@dataclass(frozen=True)
class Preprocessing:
    """What turns stored traces into a method's input.

    >>> steps = Preprocessing.cutting([(100, 105), (200, 210)], average=2)
    >>> steps.describe(), steps.position(3), Preprocessing.from_plain(steps.plain()) == steps
    ('samples 100:105,200:210, averaged by 2', 202, True)
    """

    steps: tuple[Step, ...]
    tried: Tried = field(default=Tried(), compare=False)

    @classmethod
    def cutting(cls, spans: Span | Sequence[Span], average: int = 1) -> Self:
        """Only windows and averaging. `spans` is one span of stored samples, or several."""
        windows = _ordered(spans)
        first = windows[0][0]
        steps: list[Step] = [Window(first, windows[-1][1])]
        if len(windows) > 1:
            steps.append(Windows([[a - first, b - first] for a, b in windows], average))
        return cls((*steps, Average(average)) if average > 1 else tuple(steps))

    @classmethod
    def from_plain(cls, stored: Iterable[Mapping[str, Any]]) -> Self:
        kinds, steps = {kind.name: kind for kind in STEPS}, []
        for fields in map(dict, stored):
            if (name := fields.pop("step")) not in kinds:
                raise InputError(f"This release has no step {name!r}. Upgrade capacity-study.")
            steps.append(kinds[name](**fields))
        return cls(tuple(steps))

    def plain(self) -> list[dict[str, Any]]:
        return [{"step": step.name, **asdict(step)} for step in self.steps]

    def fitted(
        self,
        profiling: TraceGroup,
        attack: TraceGroup | None,
        options: PreparationOptions,
        judge: Judge | None,
    ) -> Self:
        """These windows and averaging, with the further steps that the traces call for.

        Both groups are uncut. `attack` is only compared with `profiling`, without labels. Without
        a `judge`, as where no key is known, every step is decided without labels.
        """
        self = self.repaired(Fitting(profiling, attack, options, judge))
        for kind in STEPS:
            fitting = Fitting(self.apply(profiling), attack and self.apply(attack), options, judge)
            if step := kind.fit(fitting):
                self = replace(self, steps=(*self.steps, step))
        return self

    def repaired(self, stored: Fitting) -> Self:
        """Filters, aligns and levels the windows with their surroundings, and cuts afterwards."""
        options = stored.options
        if options.align is Align.OFF and options.level is options.filter is Switch.OFF:
            return replace(self, tried=Tried(tuple(map(Check.turned_off, TOPICS))))
        read = surroundings(self.window, stored.profiling, stored.attack)
        first = read.position(0)
        windows = Windows([[a - first, b - first] for a, b in self.windows], self.average)
        profiling, attack = (
            read.apply(stored.profiling),
            stored.attack and read.apply(stored.attack),
        )
        cuts: list[Step] = [] if windows.spans == [[0, profiling.samples]] else [windows]
        cuts += [step for step in self.steps if isinstance(step, Average)]
        wide = replace(stored, profiling=profiling, attack=attack)
        repairs, tried = Repairs(wide, Preprocessing(tuple(cuts)).apply, windows.columns).chosen()
        return replace(self, steps=(read, *repairs, *cuts) if repairs else self.steps, tried=tried)

    def narrowed(self, spans: Span | Sequence[Span]) -> Self:
        """Keeps only these spans of the output.

        After only windows and averaging, this gives narrower windows, so that less is read.

        >>> Preprocessing.cutting((100, 200)).narrowed([(0, 5), (20, 30)]).windows
        ((100, 105), (120, 130))
        """
        samples = self.samples
        kept = [(max(a, 0), min(b, samples)) for a, b in _ordered(spans) if a < samples and b > 0]
        if not kept:
            raise ValueError(f"{spans} holds none of the {samples} samples.")
        if kept == [(0, samples)]:
            return self
        step = Keep([list(span) for span in kept])
        if not self.is_plain:
            return replace(self, steps=(*self.steps, step))
        stored = self.stored_spans((sample, sample + 1) for sample in step.columns.tolist())
        return replace(self.cutting(stored, self.average), tried=self.tried)

    def apply(self, traces: TraceGroup) -> TraceGroup:
        return reduce(lambda group, step: step.apply(group), self.steps, traces)

    def position(self, sample: int) -> int:
        """Where a sample of the result lies in the stored trace."""
        return reduce(lambda place, step: step.position(place), reversed(self.steps), sample)

    def stored_spans(self, spans: Iterable[Span]) -> list[Span]:
        """Where these spans of the result lie in the stored trace."""
        return [(self.position(a), self.position(b - 1) + self.average) for a, b in spans]

    def describe(self) -> str:
        return ", ".join([f"samples {spans_in_words(self.windows)}", *self.changes])

    @property
    def changes(self) -> list[str]:
        """What is done to the windows' samples, in words."""
        return list(filter(None, (step.describe() for step in self.steps[1:])))

    @property
    def samples(self) -> int:
        """The length of a prepared trace."""
        return self.apply(TraceGroup.in_memory(np.zeros((1, self.window[1]), "u1"), {})).samples

    @property
    def window(self) -> Span:
        """The outer span of `windows`."""
        return next((step.start, step.stop) for step in self.steps if isinstance(step, Window))

    @property
    def windows(self) -> tuple[Span, ...]:
        """The spans of stored samples that were asked for."""
        first = self.steps[0].position(0)
        several = (step.spans for step in self.steps if isinstance(step, Windows))
        return tuple((first + a, first + b) for a, b in next(several, [])) or (self.window,)

    @property
    def average(self) -> int:
        return next((step.factor for step in self.steps if isinstance(step, Average)), 1)

    @property
    def is_plain(self) -> bool:
        """Whether samples are only chosen and averaged."""
        return all(isinstance(step, Window | Keep | Average) for step in self.steps)


def _ordered(spans: Span | Sequence[Span]) -> list[Span]:
    pairs = np.reshape(spans, (-1, 2)).tolist()
    return [(start, stop or 0) for start, stop in merged(pairs)]
