"""Builds an architecture as a torch module from (batch, samples) to logits."""

from itertools import pairwise

from torch import Tensor, nn

from study.sca.networks.architecture import Architecture, Initializer
from study.sca.networks.convolutions import ACTIVATIONS, Convolutions
from study.training.kernels.dense import Dense
from study.training.regularizers import WEIGHT_LAYERS, BatchNorm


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


def _initialise(weight: Tensor, initializer: Initializer) -> None:
    if initializer is Initializer.GLOROT_UNIFORM:
        nn.init.xavier_uniform_(weight)
    elif initializer is Initializer.HE_UNIFORM:
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    else:
        nn.init.uniform_(weight, -0.05, 0.05)
