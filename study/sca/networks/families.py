"""The network families that a space can name. To add one, write its function and list it below.

It is called as `--network`'s is, with the values drawn from the space's [custom] table, and returns
a torch module from (batch, samples) to logits.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from study.sca.networks.architecture import Architecture, Initializer
from study.sca.networks.convolutions import ACTIVATIONS, AveragePool, Convolutions
from study.sca.networks.shares import SHARES, ShareNetwork
from study.training.kernels.dense import Dense
from study.training.layers import WEIGHT_LAYERS
from study.training.regularizers import BatchNorm


def plain_network(samples: int, classes: int, **hyperparameters: Any) -> nn.Module:
    return build_network(Architecture.of(hyperparameters), samples, classes)


def xor_network(
    samples: int, classes: int, share_features: int, **hyperparameters: Any
) -> nn.Module:
    """The other hyperparameters describe each share's branch."""
    branch = Architecture.of(hyperparameters)
    branches = [build_network(branch, samples, share_features) for _ in range(SHARES)]
    return ShareNetwork(branches, share_features, classes)


def build_network(architecture: Architecture, samples: int, classes: int) -> nn.Module:
    """The weights come from torch's global generator."""
    activation = ACTIVATIONS[architecture.activation]
    layers: list[nn.Module] = []
    if architecture.input_pool > 1:
        layers.append(AveragePool(architecture.input_window(samples)))
    if architecture.blocks:
        layers.append(Convolutions(architecture, samples))
    for inputs, outputs in pairwise(architecture.dense_widths(samples, classes)):
        layers += [Dense(inputs, outputs), activation()]
    network = nn.Sequential(*layers[:-1])
    for layer in network.modules():
        if isinstance(layer, WEIGHT_LAYERS):
            own = architecture.conv_initializer if isinstance(layer, nn.Conv1d) else None
            own = architecture.output_initializer if layer is network[-1] else own
            _initialise(layer.get_parameter("weight"), own or architecture.initializer)
            nn.init.zeros_(layer.get_parameter("bias"))
    if architecture.batch_norm:
        BatchNorm().adapt(network)
    return network


FAMILIES: dict[str, Callable[..., nn.Module]] = {
    "mlp": plain_network,
    "cnn": plain_network,
    "xor": xor_network,
}
CUSTOM = "custom"
"""In place of a family: built by the function that --network names."""


def _initialise(weight: Tensor, initializer: Initializer) -> None:
    if initializer is Initializer.GLOROT_UNIFORM:
        nn.init.xavier_uniform_(weight)
    elif initializer is Initializer.HE_UNIFORM:
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    else:
        nn.init.uniform_(weight, -0.05, 0.05)
