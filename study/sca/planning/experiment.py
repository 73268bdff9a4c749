"""An experiment: a space of networks, the target that they attack, and the traces that they see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from study.sca.leakage import Target
from study.sca.networks.configuration import Configuration
from study.sca.planning.space import Space
from study.sca.rows import Row, RowKey
from study.traces.preprocessing.pipeline import Preprocessing
from study.training.regularizers import REGULARIZERS, Regularizer


@dataclass(frozen=True)
class Experiment:
    space: Space
    target: Target
    preprocessing: Preprocessing
    samples: int
    """After preprocessing."""
    custom_network: Callable[..., nn.Module] | None = None

    @property
    def name(self) -> tuple[str, int]:
        return self.space.name, self.target.byte

    @property
    def shape(self) -> tuple[int, int]:
        """A network's inputs and outputs."""
        return self.samples, self.target.classes

    def configuration(self, drawn: Mapping[str, Any], epochs: int) -> Configuration:
        return Configuration({**drawn, "epochs": epochs}, custom_network=self.custom_network)

    def configuration_of(self, row: Row) -> Configuration:
        """The one that a network's row was trained with."""
        plain = self.configuration(self.space.drawn_in(row), row["epochs"])
        return self.regularized(plain, RowKey.of(row).origin.variant)

    def regularized(self, plain: Configuration, variant: str) -> Configuration:
        """The configuration with the regularizer that the variant names, if it names one."""
        if variant not in REGULARIZERS:
            return plain
        return replace(plain, regularizer=self.regularizer(variant))

    def regularizer(self, name: str) -> Regularizer:
        kind, strengths = REGULARIZERS[name], self.space.strengths
        return kind(strengths[name]) if name in strengths else kind()
