"""A network's weights, as they are counted and stored."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

_PREFIX = "network."


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)


def stored_weights(network: nn.Module) -> dict[str, NDArray[Any]]:
    """A copy, which further training leaves alone."""
    state = network.state_dict()
    return {_PREFIX + name: tensor.cpu().numpy().copy() for name, tensor in state.items()}


def with_weights(build: Callable[[], nn.Module], arrays: Mapping[str, Any]) -> nn.Module:
    """The network in evaluation mode, with the stored weights among `arrays`."""
    with torch.random.fork_rng(devices=[]):
        network = build()
    own = {name.removeprefix(_PREFIX): a for name, a in arrays.items() if name.startswith(_PREFIX)}
    network.load_state_dict({name: torch.tensor(a) for name, a in own.items()}, assign=True)
    return network.eval()
