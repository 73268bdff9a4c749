"""The row that one robustness training leaves. docs/robustness.md describes each column."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from study.records.rows import BaseRow, Columns, Status


class Row(BaseRow, total=False):
    """A training's row. It also has columns per attack and indicator, which `curves.py` reads."""

    width: int
    network: str
    epochs: int
    batch_size: int
    learning_rate: float
    crop: int | None
    train_images: int
    test_images: int
    norm: str
    budgets: list[float]
    attacks: list[str]
    train_error: float
    test_loss: float
    test_error: float
    rejected: int
    saved: bool
    """Whether its network is. Where this is absent, only those with the status ok are."""


def lacks_attack(row: Row, attacks: Iterable[str]) -> bool:
    """A training that collapsed or diverged has nothing to attack."""
    return row["status"] == Status.OK and not set(attacks) <= set(row["attacks"])


class WidthKey(NamedTuple):
    """Names a row of a robustness study."""

    space: str
    width: int
    repeat: int

    @classmethod
    def of(cls, row: Columns) -> "WidthKey":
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
