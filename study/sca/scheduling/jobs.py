"""The units of work, which leave one row each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from study.records.models import StoredModel
from study.records.rows import Method, RowKey
from study.sca.networks.configuration import Configuration
from study.sca.tweaks import Tweak
from study.seeds import stable_seed


def training_seed(study_seed: int, key: RowKey) -> int:
    """A model's sizes, variants and bytes share it. Only the control of the tweaks has another."""
    purpose = "control" if key.variant == Tweak.CONTROL else "training"
    return stable_seed(purpose, study_seed, key.space, key.model, key.repeat)


class Stage(IntEnum):
    """Of the work that is ready, earlier stages start first."""

    CLASSICAL = 0
    SCREEN = 1
    SWEEP = 2
    REGULARIZE = 3
    TWEAK = 4
    CLOSING = 5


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


@dataclass(frozen=True)
class SideAttack:
    """Work for the verdict alone."""

    key: RowKey
    stage: Stage
    method: Method
    cost: float
    memory: int = 0
    control: Method | None = None
    """Given if it is this control of `method`."""
    configuration: Configuration | None = None
    """Of a network."""
    seed: int = 0
    candidates: Mapping[str, StoredModel] = field(default_factory=dict)
    """For an ensemble, the best first."""

    def share_done(self, latest: Mapping[str, Any]) -> float:
        return 0.0

    @property
    def columns(self) -> dict[str, Any]:
        return {
            **self.key._asdict(),
            "method": (self.control or self.method).value,
            **(self.configuration.hyperparameters if self.configuration else {}),
            **({"candidates": list(self.candidates)} if self.candidates else {}),
        }


Job = Training | SideAttack
