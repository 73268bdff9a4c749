"""One unit of work, which leaves one row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from study.records.rows import RowKey
from study.sca.configuration import Configuration


class Stage(IntEnum):
    """Of the work that is ready, earlier stages start first."""

    SCREEN = 0
    SWEEP = 1
    REGULARIZE = 2
    TWEAK = 3


@dataclass(frozen=True)
class Training:
    key: RowKey
    stage: Stage
    configuration: Configuration
    seed: int
    cost: float
    """Nominal seconds."""
    memory: int
    """Bytes on the device, without the traces."""
    prune_below: float = -math.inf

    def share_done(self, latest: Mapping[str, Any]) -> float:
        """Given its latest progress report."""
        return float(latest["epoch"] / self.configuration.recipe.epochs)

    @property
    def columns(self) -> dict[str, Any]:
        """The part of its row that is known before it runs."""
        return {
            **self.key._asdict(),
            "screening": self.stage is Stage.SCREEN,
            **self.configuration.hyperparameters,
            "strength": self.configuration.regularizer.strength,
        }
