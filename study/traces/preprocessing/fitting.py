"""What a step is fitted on, and the record of what was tried."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from study.traces.options import PreparationOptions
from study.traces.preprocessing.step import TraceChange
from study.traces.source import TraceGroup

Judge = Callable[[TraceGroup], float]
"""The strength of the significant leakage in prepared profiling traces, or 0.0 if there is none."""


TOPICS = {"alignment": "--align", "level": "--level", "filter": "--filter"}
"""What is looked for, with its option."""


class Evidence(IntEnum):
    """How much speaks for a step before any label is used."""

    POSSIBLE = 1
    """It is kept only if it clearly raises the leakage."""
    CLEAR = 2
    """It is also kept if no leakage is seen either way."""
    NEEDED = 3
    """It is kept unless it lowers the leakage. The judge may not see what it mends."""
    FORCED = 4


class Proposal(NamedTuple):
    step: TraceChange
    evidence: Evidence


@dataclass(frozen=True)
class Check:
    """One thing that was looked for."""

    topic: str
    """One of `TOPICS`."""
    is_applied: bool
    text: str
    """What came of it, as a phrase for the user, such as "the traces are in step"."""

    @classmethod
    def turned_off(cls, topic: str) -> "Check":
        return cls(topic, False, f"{TOPICS[topic]} is off")


@dataclass(frozen=True)
class Tried:
    """What fitting looked at. It is not stored, so a replayed preprocessing has none."""

    checks: tuple[Check, ...] = ()
    judged: int = 0
    """How many candidates the judge was asked about, the untouched traces included."""

    @property
    def left_alone(self) -> list[str]:
        return [check.text for check in self.checks if not check.is_applied]


@dataclass(frozen=True)
class Fitting:
    """The traces after the steps so far."""

    profiling: TraceGroup
    attack: TraceGroup | None
    options: PreparationOptions
    judge: Judge | None
