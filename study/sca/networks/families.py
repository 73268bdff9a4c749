"""The network families that a space can name. To add one, write its function and list it below.

It is called as `--network`'s is, with the values drawn from the space's [custom] table, and returns
a torch module from (batch, samples) to logits.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from study.sca.networks.architecture import Architecture, Initializer
from study.sca.networks.convolutions import ACTIVATIONS, Convolutions
from study.training.kernels.dense import Dense
from study.training.layers import WEIGHT_LAYERS
from study.training.regularizers import BatchNorm


def papers_network(samples: int, classes: int, **hyperparameters: Any) -> nn.Module:
    return build_network(Architecture.of(hyperparameters), samples, classes)


def build_network(architecture: Architecture, samples: int, classes: int) -> nn.Module:
    """The weights come from torch's global generator."""
    activation = ACTIVATIONS[architecture.activation]
    layers: list[nn.Module] = [Convolutions(architecture, samples)] if architecture.blocks else []
    for inputs, outputs in pairwise(architecture.dense_widths(samples, classes)):
        layers += [Dense(inputs, outputs), activation()]
    network = nn.Sequential(*layers[:-1])
    for layer in network.modules():
        if isinstance(layer, WEIGHT_LAYERS):
            _initialise(layer.get_parameter("weight"), architecture.initializer)
            nn.init.zeros_(layer.get_parameter("bias"))
    if architecture.batch_norm:
        BatchNorm().adapt(network)
    return network


FAMILIES: dict[str, Callable[..., nn.Module]] = {"mlp": papers_network, "cnn": papers_network}
CUSTOM = "custom"
"""In place of a family: built by the function that --network names."""


def _initialise(weight: Tensor, initializer: Initializer) -> None:
    if initializer is Initializer.GLOROT_UNIFORM:
        nn.init.xavier_uniform_(weight)
    elif initializer is Initializer.HE_UNIFORM:
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    else:
        nn.init.uniform_(weight, -0.05, 0.05)
