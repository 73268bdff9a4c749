"""One model's hyperparameters, between a row's flat columns and typed parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from study.sca.networks.architecture import Architecture, InputScaling
from study.sca.networks.families import FAMILIES, plain_network, xor_network
from study.sca.networks.trace_scaling import TraceScaling
from study.training.examples import Scaler
from study.training.optimizers import WEIGHT_DECAY, Optimizer
from study.training.regularizers import Regularizer
from study.training.schedules import Schedule
from study.training.training import Recipe

_COMMON = (
    *("network", "optimizer", "learning_rate", "batch_size", "epochs"),
    *("lr_schedule", "weight_decay", "input_scaling"),
)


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

    def build(self, samples: int, classes: int, scaler: Scaler | None = None) -> nn.Module:
        """The network with its regularizer. The weights come from torch's global generator.

        `scaler` is the one that its inputs pass. Stored weights bring along what it needs of that.
        """
        own = {name: value for name, value in self.hyperparameters.items() if name not in _COMMON}
        build = self.custom_network or FAMILIES[self.hyperparameters["network"]]
        network = build(samples, classes, **own)
        self.regularizer.adapt(network)
        if self.hyperparameters.get("input_scaling") == InputScaling.PER_TRACE:
            return nn.Sequential(TraceScaling(samples, scaler), network)
        return network

    @property
    def architecture(self) -> Architecture | None:
        """Of the network, or of each share's branch. None if its size is not known beforehand."""
        is_known = FAMILIES.get(self.hyperparameters["network"]) in (plain_network, xor_network)
        return Architecture.of(self.hyperparameters) if is_known else None

    @property
    def recipe(self) -> Recipe:
        values = self.hyperparameters
        figures = values["learning_rate"], values["batch_size"], values["epochs"]
        schedule = Schedule(values.get("lr_schedule", Schedule.CONSTANT))
        decay = values.get("weight_decay", WEIGHT_DECAY)
        return Recipe(Optimizer(values["optimizer"]), *figures, self.regularizer, schedule, decay)
