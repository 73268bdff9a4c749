"""What every study's rows have in common. Each study adds its own columns and its key."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol, Self, TypedDict, TypeVar

Columns = Mapping[str, Any]
"""Part of a row, or a row whose columns are looked up by a computed name."""
EpochMetrics = Mapping[str, float | None]
"""What a training reports as it goes."""

TRIALS = "trials"
"""The journal, and the table, of a study's own trainings."""


class Status(StrEnum):
    OK = "ok"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"


class BaseRow(TypedDict, total=False):
    """A failed job's row has only the columns that were known before it ran."""

    journal: str
    """Which of the run's journals holds the row. That is its file, so no line repeats it."""
    space: str
    repeat: int
    params: int
    status: str
    error: str | None
    train_loss: float
    seconds: float
    device: str
    precision: str
    cuda_graph: bool | None
    """Only in the rows of trainings on a GPU."""
    release: str


class Key(Hashable, Protocol):
    """Names a row: a named tuple of some of its columns."""

    @property
    def file_stem(self) -> str:
        """A relative path that is unique within a run."""

    @property
    def rivals(self) -> Hashable:
        """Shared by the rows among which only the best keep their weights."""

    @property
    def origin(self) -> Self:
        """The row that this one derives from, or else itself."""


K = TypeVar("K", bound=Key)
R = TypeVar("R", bound=BaseRow)


@dataclass(frozen=True)
class Result:
    """One row of a job, and what is stored in files beside the journal."""

    row: Columns
    curves: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Any] = field(default_factory=dict)
    """NumPy arrays by name."""
    description: Mapping[str, Any] = field(default_factory=dict)
    """What it takes to use the weights. It is stored in their file."""


@dataclass(frozen=True)
class StoredModel:
    """A result's description and weights, as they are read back."""

    description: Mapping[str, Any]
    arrays: Mapping[str, Any]


def stored_columns(row: Columns) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != "journal"}


def by_epoch(epochs: Sequence[EpochMetrics]) -> dict[str, list[float | None]]:
    """A training's epochs as its curves file holds them: a list per metric."""
    return {name: [epoch[name] for epoch in epochs] for name in epochs[0]}


def picked(row: Columns, *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}
