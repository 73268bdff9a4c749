"""The row that one training leaves. docs/results.md describes each column."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

Row = Mapping[str, Any]

BASELINE = "baseline"


class Status(StrEnum):
    OK = "ok"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"


class RowKey(NamedTuple):
    """Names a row of a side-channel study."""

    space: str
    byte: int
    model: int
    variant: str
    repeat: int
    profiling_size: int

    @classmethod
    def of(cls, row: Row) -> "RowKey":
        return cls(*(row[name] for name in cls._fields))

    @property
    def file_stem(self) -> str:
        """A relative path that is unique within a run."""
        return (
            f"{self.space}/byte{self.byte}-model{self.model}-{self.variant}"
            f"-repeat{self.repeat}-size{self.profiling_size}"
        )

    @property
    def rivals(self) -> Hashable:
        """Shared by the rows among which only the best keep their weights."""
        return self.space, self.byte, self.profiling_size


class WidthKey(NamedTuple):
    """Names a row of a robustness study."""

    space: str
    width: int
    repeat: int

    @classmethod
    def of(cls, row: Row) -> "WidthKey":
        return cls(*(row[name] for name in cls._fields))

    @property
    def file_stem(self) -> str:
        return f"{self.space}/width{self.width}-repeat{self.repeat}"

    @property
    def rivals(self) -> Hashable:
        return self


Key = TypeVar("Key", RowKey, WidthKey)


@dataclass(frozen=True)
class Result:
    """A finished training: its row, and what is stored in files beside the journal."""

    row: Row
    curves: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Any] = field(default_factory=dict)
    """NumPy arrays by name."""
