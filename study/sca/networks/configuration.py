"""One model's hyperparameters, between a row's flat columns and typed parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from study.sca.networks.architecture import (
    Activation,
    Architecture,
    ConvBlock,
    Initializer,
    Padding,
    Pooling,
)
from study.sca.networks.families import build_network
from study.training.optimizers import Optimizer
from study.training.recipe import Recipe
from study.training.regularizers import Regularizer

_COMMON = ("network", "optimizer", "learning_rate", "batch_size", "epochs")


@dataclass(frozen=True)
class Configuration:
    """Everything that decides a training, apart from its data and seeds."""

    hyperparameters: Mapping[str, Any]
    """Named as in the space file and the trial dataframe, `epochs` included."""
    regularizer: Regularizer = field(default_factory=Regularizer)
    custom_network: Callable[..., nn.Module] | None = None
    """Called with `samples`, `classes` and its own hyperparameters, in place of `architecture`."""

    def changed(self, **hyperparameters: Any) -> "Configuration":
        return replace(self, hyperparameters={**self.hyperparameters, **hyperparameters})

    def build(self, samples: int, classes: int) -> nn.Module:
        """The network with its regularizer. The weights come from torch's global generator."""
        if self.custom_network is None:
            network = build_network(self.architecture, samples, classes)
        else:
            own = {
                name: value for name, value in self.hyperparameters.items() if name not in _COMMON
            }
            network = self.custom_network(samples, classes, **own)
        self.regularizer.adapt(network)
        return network

    @property
    def recipe(self) -> Recipe:
        values = self.hyperparameters
        return Recipe(
            Optimizer(values["optimizer"]),
            values["learning_rate"],
            values["batch_size"],
            values["epochs"],
            self.regularizer,
        )

    @property
    def architecture(self) -> Architecture:
        values = self.hyperparameters
        blocks = tuple(
            ConvBlock(
                filters=values["filters"] * 2 ** (layer - 1),
                kernel=values[f"kernel_{layer}"],
                pool_type=Pooling(values[f"pool_type_{layer}"]),
                pool_size=values[f"pool_size_{layer}"],
                pool_stride=values[f"pool_stride_{layer}"],
            )
            for layer in range(1, values.get("conv_layers", 0) + 1)
        )
        return Architecture(
            values["dense_layers"],
            values["neurons"],
            Activation(values["activation"]),
            Initializer(values["initializer"]),
            values["batch_norm"],
            blocks,
            values.get("conv_stride", 1),
            Padding(values.get("padding", Padding.SAME)),
        )
