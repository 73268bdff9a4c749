"""A space together with what it attacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from study.records.rows import Row, RowKey
from study.sca.leakage import Target
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import training_cost, training_memory
from study.sca.planning.space import Space
from study.training.regularizers import REGULARIZERS, Regularizer


@dataclass(frozen=True)
class Experiment:
    space: Space
    target: Target
    window: tuple[int, int]
    """Of the stored samples."""
    samples: int
    """After averaging."""
    custom_network: Callable[..., nn.Module] | None = None

    @property
    def name(self) -> tuple[str, int]:
        return self.space.name, self.target.byte

    def configuration(self, drawn: Mapping[str, Any], epochs: int) -> Configuration:
        return Configuration({**drawn, "epochs": epochs}, custom_network=self.custom_network)

    def configuration_of(self, row: Row) -> Configuration:
        """The one that a network's row was trained with."""
        plain = self.configuration(self.space.draw(lambda name, _: row[name]), row["epochs"])
        variant = RowKey.of(row).origin.variant
        if variant not in REGULARIZERS:
            return plain
        return replace(plain, regularizer=self.regularizer(variant))

    def regularizer(self, name: str) -> Regularizer:
        kind, strengths = REGULARIZERS[name], self.space.strengths
        return kind(strengths[name]) if name in strengths else kind()

    def cost(self, configuration: Configuration, size: int) -> float:
        return training_cost(configuration, self.samples, self.target.classes, size)

    def memory(self, configuration: Configuration) -> int:
        return training_memory(configuration, self.samples, self.target.classes)
