"""A network's weights, as they are counted and stored."""

from typing import Any

from numpy.typing import NDArray
from torch import nn

PREFIX = "network."


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)


def stored_weights(network: nn.Module) -> dict[str, NDArray[Any]]:
    """A copy, which further training leaves alone."""
    state = network.state_dict()
    return {PREFIX + name: tensor.cpu().numpy().copy() for name, tensor in state.items()}
