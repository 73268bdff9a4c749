"""One model's hyperparameters, between a row's flat columns and typed parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from study.sca.networks.architecture import (
    Architecture,
)
from study.sca.networks.families import FAMILIES, papers_network
from study.training.optimizers import Optimizer
from study.training.regularizers import Regularizer
from study.training.training import Recipe

_COMMON = ("network", "optimizer", "learning_rate", "batch_size", "epochs")


@dataclass(frozen=True)
class Configuration:
    """Everything that decides a training, apart from its data and seeds."""

    hyperparameters: Mapping[str, Any]
    """Named as in the space file and the trial dataframe, `epochs` included."""
    regularizer: Regularizer = field(default_factory=Regularizer)
    custom_network: Callable[..., nn.Module] | None = None
    """The user's function, in place of one of `FAMILIES`."""

    def changed(self, **hyperparameters: Any) -> "Configuration":
        return replace(self, hyperparameters={**self.hyperparameters, **hyperparameters})

    def build(self, samples: int, classes: int) -> nn.Module:
        """The network with its regularizer. The weights come from torch's global generator."""
        own = {name: value for name, value in self.hyperparameters.items() if name not in _COMMON}
        build = self.custom_network or FAMILIES[self.hyperparameters["network"]]
        network = build(samples, classes, **own)
        self.regularizer.adapt(network)
        return network

    @property
    def architecture(self) -> Architecture | None:
        """None unless it is one of the paper's networks, whose size is known beforehand."""
        is_papers = FAMILIES.get(self.hyperparameters["network"]) is papers_network
        return Architecture.of(self.hyperparameters) if is_papers else None

    @property
    def recipe(self) -> Recipe:
        values = self.hyperparameters
        figures = values["learning_rate"], values["batch_size"], values["epochs"]
        return Recipe(Optimizer(values["optimizer"]), *figures, self.regularizer)
