"""The units of work."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from study.records.rows import TRIALS
from study.sca.methods.method import Method
from study.sca.methods.network import Network
from study.sca.planning.experiment import Experiment
from study.sca.rows import ATTACKS, Kind, Row, RowKey
from study.sca.tweaks import Tweak
from study.sca.variants import NEW_SEED
from study.seeds import stable_seed


def training_seed(study_seed: int, key: RowKey) -> int:
    """A model's sizes, variants and bytes share it, but for the two that are there to differ."""
    purpose = key.variant if key.variant in (Tweak.CONTROL, NEW_SEED) else "training"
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
class Job:
    """A method, on one experiment and profiling size."""

    key: RowKey
    stage: Stage
    method: Method
    cost: float
    """Nominal seconds."""
    memory: int
    """Bytes on the device, without the traces."""
    control: Kind | None = None
    """Given if it is this control of the method."""

    @classmethod
    def of(cls, experiment: Experiment, key: RowKey, stage: Stage, method: Method) -> Self:
        cost = method.cost(*experiment.shape, key.profiling_size)
        return cls(key, stage, method, cost, method.memory(*experiment.shape))

    @property
    def is_trial(self) -> bool:
        """The others are auxiliary attacks: work for the verdict alone."""
        return self.stage not in (Stage.CLASSICAL, Stage.CLOSING)

    @property
    def is_for_cpu(self) -> bool:
        return self.method.is_for_cpu

    def share_done(self, latest: Mapping[str, Any]) -> float:
        """How much of a trial is done, given its latest epoch."""
        return float(latest["epoch"] / self.method.columns["epochs"])

    @property
    def columns(self) -> dict[str, Any]:
        """The part of its row that is known before it runs."""
        if self.is_trial and isinstance(self.method, Network):
            first: Row = {"journal": TRIALS, "screening": self.stage is Stage.SCREEN}
            last: Row = {"strength": self.method.configuration.regularizer.strength}
        else:
            first, last = {"journal": ATTACKS, "method": str(self.control or self.method.name)}, {}
        return {**self.key._asdict(), **first, **self.method.columns, **last}
