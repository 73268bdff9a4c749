"""What a step is fitted on, and the record of what was tried."""

from collections.abc import Callable
from dataclasses import dataclass

from study.traces.options import PreparationOptions
from study.traces.source import TraceGroup

Judge = Callable[[TraceGroup], float]
"""The strength of the significant leakage in prepared profiling traces, or 0.0 if there is none."""


@dataclass(frozen=True)
class Check:
    """One thing that was looked for."""

    topic: str
    """`alignment`, `level` or `filter`."""
    is_applied: bool
    text: str
    """What came of it, as a phrase for the user, such as "the traces are in step"."""


@dataclass(frozen=True)
class Tried:
    """What fitting looked at. It is not stored, so a replayed preprocessing has none."""

    checks: tuple[Check, ...] = ()
    judged: int = 0
    """How many candidates the judge was asked about, the untouched traces included."""

    @property
    def left_alone(self) -> list[str]:
        return [check.text for check in self.checks if not check.is_applied]


@dataclass
class Fitting:
    """The traces after the steps so far."""

    profiling: TraceGroup
    attack: TraceGroup | None
    options: PreparationOptions
    judge: Judge | None
