"""The row that one side-channel attack leaves. docs/results.md describes each column."""

import math
from collections.abc import Hashable, Iterable
from enum import StrEnum
from typing import NamedTuple, get_type_hints

from study.records.rows import BaseRow, Columns, stored_columns
from study.sca.leakage import GUESSES

BASELINE = "baseline"
"""The variant of a model without any remedy."""
NO_MODEL = -1
"""The `model` of an attack that is not one of the space's networks."""
UNPROFILED = 0
"""The `profiling_size` of an attack that profiles nothing."""
ATTACKS = "attacks"
"""The journal, and the table, of the auxiliary attacks."""
WIDTHS = "widths"
"""The `search` of a width sweep's rows, in which `model` is the width."""
_LOOK = "look~"


class TrialRow(BaseRow, total=False):
    """The columns of the trial dataframe. Any other column is a hyperparameter."""

    byte: int
    model: int
    variant: str
    profiling_size: int
    screening: bool
    search: str
    leakage: str
    classes: int
    guesses: int
    shared_key: bool
    needs_control: str
    simulated: bool
    strength: float | None
    epochs_trained: int
    majority_rate: float
    running_accuracy: float
    late_loss_fall: float | None
    train_accuracy: float
    val_accuracy: float
    val_loss: float
    val_pi: float
    halfway_pi: float | None
    attack_traces: int
    attack_sets: int
    selection_sets: int
    pooled_traces: int
    lead: float
    ge: float
    sr: float
    tn: float | None
    sets_broken: int
    pooled_rank: float
    set_ge: list[float]
    set_sr: list[float]
    set_tn: list[int | None]


class Row(TrialRow, total=False):
    """Any row. The columns from `method` on are those that only auxiliary attacks have."""

    epochs: int
    """The one hyperparameter that every network has."""
    method: str
    best_epoch: int
    members: list[str]
    candidates: list[str]
    points: int
    excess_lead: float
    text_pull: float


SCORED_METRICS = ("ge", "sr", "tn", "sets_broken", "pooled_rank", "set_ge", "set_sr", "set_tn")
"""These are under the likelihood score. Each has a twin for the posterior."""
TRIAL_COLUMNS = stored_columns(get_type_hints(TrialRow))
TRIAL_COLUMNS |= {f"{name}_posterior": TRIAL_COLUMNS[name] for name in SCORED_METRICS}
"""With the type of each."""


def columns_of_type(*types: object) -> list[str]:
    return [name for name, own in TRIAL_COLUMNS.items() if own in types]


def method_of(row: Row) -> str:
    return row.get("method", Kind.NETWORK.value)


def guesses_of(row: Columns) -> int:
    """How many values the key byte can have. A table has NaN where a row does not say."""
    guesses = row.get("guesses")
    return GUESSES if guesses is None or math.isnan(guesses) else int(guesses)


def is_profiled(row: Row) -> bool:
    return row["profiling_size"] != UNPROFILED


def look_space(leakage: str, is_masked: bool = False) -> str:
    """The `space` of the first look's attacks with these labels. No file's name has a tilde."""
    return f"{_LOOK}shares~{leakage}" if is_masked else f"{_LOOK}{leakage}"


def is_look_space(name: str) -> bool:
    return name.startswith(_LOOK)


def width_space(space: str) -> str:
    """The `space` of this one's width sweep."""
    return f"{space}~{WIDTHS}"


def swept_space(name: str) -> str:
    """The space whose width sweep has this name. Any other name stays."""
    return name.removesuffix(width_space(""))


def screened_spaces(names: Iterable[str]) -> list[str]:
    """Those that are no width sweeps."""
    return [name for name in names if name == swept_space(name)]


def is_auxiliary(row: Row) -> bool:
    """Such rows count for the verdict, and stay out of the paper's tables and the statistics."""
    return row.get("journal") == ATTACKS


class Kind(StrEnum):
    """What a row's method is to the verdict."""

    NETWORK = "network"
    BEST_EPOCH = "best_epoch"
    ENSEMBLE = "ensemble"
    CLASSICAL = "classical"
    """Any method that is none of the others, such as a template."""
    WRONG_KEY = "wrong_key"
    """A control: one of the others, fitted to a wrong key's labels and scored on that key."""
    HELD_OUT = "held_out"
    """A control: one of the others, scored on the attack key's guess for traces of other keys."""

    @classmethod
    def of(cls, row: Row) -> "Kind":
        return cls(method_of(row)) if method_of(row) in list(cls) else cls.CLASSICAL

    @property
    def is_network(self) -> bool:
        return self in (Kind.NETWORK, Kind.BEST_EPOCH)

    @property
    def is_control(self) -> bool:
        return self in (Kind.WRONG_KEY, Kind.HELD_OUT)


class Control(StrEnum):
    """The control that a row needs before it supports a claim: its column `needs_control`."""

    NO = "no"
    WRONG_KEY = Kind.WRONG_KEY.value
    HELD_OUT = Kind.HELD_OUT.value
    UNKNOWN = "unknown"
    """Release 0.1.0 looked for a shared key only. Its rows also come in exported tables."""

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


class RowKey(NamedTuple):
    """Names a row of a side-channel study."""

    space: str
    byte: int
    model: int
    variant: str
    repeat: int
    profiling_size: int

    @classmethod
    def of(cls, row: Columns) -> "RowKey":
        return cls(*(row[name] for name in cls._fields))

    @property
    def file_stem(self) -> str:
        name = f"model{self.model}-{self.variant}-repeat{self.repeat}"
        name = self.variant if self.model == NO_MODEL else name
        return f"{self.space}/byte{self.byte}-{name}-size{self.profiling_size}"

    @property
    def rivals(self) -> Hashable:
        return self if self.model == NO_MODEL else (self.space, self.byte, self.profiling_size)

    @property
    def origin(self) -> "RowKey":
        """The row that this one is the best epoch or the control of, or else itself."""
        return self._replace(variant=self.variant.partition("+")[0])

    def derived(self, kind: Kind) -> "RowKey":
        return self._replace(variant=f"{self.origin.variant}+{kind}")
