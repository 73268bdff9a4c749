"""The row that one training leaves. docs/results.md describes each column."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

Row = Mapping[str, Any]
EpochMetrics = Mapping[str, float | None]
"""What a training reports as it goes."""

BASELINE = "baseline"
"""The variant of a model without any remedy."""
NO_MODEL = -1
"""The `model` of an attack that is not one of the space's networks."""


class Status(StrEnum):
    OK = "ok"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    PRUNED = "pruned"
    FAILED = "failed"


class Method(StrEnum):
    """What made a side-channel row. The protocol's own trainings have no such column."""

    NETWORK = "network"
    BEST_EPOCH = "best_epoch"
    ENSEMBLE = "ensemble"
    TEMPLATE = "template"
    CORRELATION = "correlation"
    WRONG_KEY = "wrong_key"
    """A control: one of the others, fitted to a wrong key's labels and scored on that key."""
    HELD_OUT = "held_out"
    """A control: one of the others, scored on the attack key's guess for traces of other keys."""

    @classmethod
    def of(cls, row: Row) -> "Method":
        return cls(row.get("method", cls.NETWORK))

    @property
    def is_network(self) -> bool:
        return self in (Method.NETWORK, Method.BEST_EPOCH)

    @property
    def is_classical(self) -> bool:
        return self in (Method.TEMPLATE, Method.CORRELATION)

    @property
    def is_control(self) -> bool:
        return self in (Method.WRONG_KEY, Method.HELD_OUT)


class Control(StrEnum):
    """The control that a row needs before it supports a claim: its column `needs_control`."""

    NO = "no"
    WRONG_KEY = Method.WRONG_KEY.value
    HELD_OUT = Method.HELD_OUT.value
    UNKNOWN = "unknown"
    """Release 0.1.0 looked for a shared key only."""

    @classmethod
    def of(cls, row: Row) -> "Control":
        if row.get("needs_control") in list(cls):
            return cls(row["needs_control"])
        if row["shared_key"]:
            return cls.WRONG_KEY
        return cls.UNKNOWN if lacks_control_column(row) and not row.get("simulated") else cls.NO


def lacks_control_column(row: Row) -> bool:
    """Whether it is from release 0.1.0, and has not been checked since."""
    return "release" in row and row.get("needs_control") not in list(Control)


def is_auxiliary(row: Row) -> bool:
    """Such rows count for the verdict, and stay out of the paper's tables and the statistics."""
    return "method" in row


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
        name = f"model{self.model}-{self.variant}-repeat{self.repeat}"
        name = self.variant if self.model == NO_MODEL else name
        return f"{self.space}/byte{self.byte}-{name}-size{self.profiling_size}"

    @property
    def rivals(self) -> Hashable:
        """Shared by the rows among which only the best keep their weights."""
        return self if self.model == NO_MODEL else (self.space, self.byte, self.profiling_size)

    @property
    def origin(self) -> "RowKey":
        """The row that this one is the best epoch or the control of, or else itself."""
        return self._replace(variant=self.variant.partition("+")[0])

    def derived(self, method: Method) -> "RowKey":
        return self._replace(variant=f"{self.origin.variant}+{method}")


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

    @property
    def origin(self) -> "WidthKey":
        return self


Key = TypeVar("Key", RowKey, WidthKey)


@dataclass(frozen=True)
class Result:
    """A finished training: its row, and what is stored in files beside the journal."""

    row: Row
    curves: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Any] = field(default_factory=dict)
    """NumPy arrays by name."""
    description: Mapping[str, Any] = field(default_factory=dict)
    """What it takes to use the weights. It is stored in their file."""
    extras: Sequence["Result"] = ()
    """Further rows from the same work."""
