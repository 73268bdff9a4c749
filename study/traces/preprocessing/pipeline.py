"""A sequence of steps: fitted once, stored as plain data, and replayed on any traces."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any, Self

from study.errors import InputError
from study.traces.options import ReadOptions
from study.traces.preprocessing.steps import STEPS, Average, Step, Window
from study.traces.source import TraceGroup


@dataclass(frozen=True)
class Preprocessing:
    """What turns stored traces into a method's input.

    >>> steps = Preprocessing.cutting((100, 110), average=2)
    >>> steps.describe(), steps.position(3), Preprocessing.from_plain(steps.plain()) == steps
    ('samples 100:110, averaged by 2', 106, True)
    """

    steps: tuple[Step, ...]

    @classmethod
    def cutting(cls, window: tuple[int, int], average: int = 1) -> Self:
        return cls((Window(*window), Average(average)) if average > 1 else (Window(*window),))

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

    def fitted(self, profiling: TraceGroup, options: ReadOptions) -> Self:
        """With the further steps that these traces, as they are stored, call for."""
        for kind in STEPS:
            if step := kind.fit(self.apply(profiling), options):
                self = replace(self, steps=(*self.steps, step))
        return self

    def apply(self, traces: TraceGroup) -> TraceGroup:
        return reduce(lambda group, step: step.apply(group), self.steps, traces)

    def position(self, sample: int) -> int:
        """Where a sample of the result lies in the stored trace."""
        return reduce(lambda place, step: step.position(place), reversed(self.steps), sample)

    def describe(self) -> str:
        return ", ".join(step.describe() for step in self.steps)

    @property
    def window(self) -> tuple[int, int]:
        """The stored samples that are read."""
        return next((step.start, step.stop) for step in self.steps if isinstance(step, Window))

    @property
    def average(self) -> int:
        return next((step.factor for step in self.steps if isinstance(step, Average)), 1)
