"""Builds an architecture as a torch module from (batch, samples) to logits."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.sca.architecture import Activation, Architecture, Initializer, Pooling, Window
from study.training.dense import Dense
from study.training.regularizers import WEIGHT_LAYERS, BatchNorm

_ACTIVATIONS = {Activation.RELU: nn.ReLU, Activation.SELU: nn.SELU, Activation.ELU: nn.ELU}


def build_network(architecture: Architecture, samples: int, classes: int) -> nn.Module:
    """The weights come from torch's global generator."""
    activation = _ACTIVATIONS[architecture.activation]
    layers: list[nn.Module] = []
    for channels, block, convolution, pooling in architecture.windows(samples):
        pool = _MaxPool(pooling) if block.pool_type is Pooling.MAX else _AveragePool(pooling)
        layers += [_Convolution(channels, block.filters, convolution), activation(), pool]
    if layers:
        layers = [nn.Unflatten(1, (1, samples)), *layers, nn.Flatten()]
    for inputs, outputs in pairwise(architecture.dense_widths(samples, classes)):
        layers += [Dense(inputs, outputs), activation()]
    network = nn.Sequential(*layers[:-1])
    for layer in network:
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


class _Convolution(nn.Conv1d):
    """Keras's Conv1D. Taps that only ever see padding are kept but not computed."""

    def __init__(self, channels: int, filters: int, window: Window) -> None:
        super().__init__(channels, filters, window.size, window.stride)
        (before, after), (idle_first, idle_last) = window.pads, window.idle_taps
        self._pads = (before - idle_first, after - idle_last)
        self._taps = slice(idle_first, window.size - idle_last)

    def forward(self, input: Tensor) -> Tensor:
        padded = functional.pad(input, self._pads)
        return functional.conv1d(padded, self.weight[..., self._taps], self.bias, self.stride)


class _MaxPool(nn.Module):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._pads, self._size, self._stride = window.pads, window.size, window.stride

    def forward(self, inputs: Tensor) -> Tensor:
        padded = functional.pad(inputs, self._pads, value=-math.inf)
        return functional.max_pool1d(padded, self._size, self._stride)


class _AveragePool(nn.Module):
    """As in Keras, padding does not count towards the average."""

    coverage: Tensor

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._pads, self._size, self._stride = window.pads, window.size, window.stride
        self.register_buffer("coverage", self._pool(torch.ones(1, window.length)), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._pool(inputs) / self.coverage

    def _pool(self, inputs: Tensor) -> Tensor:
        return functional.avg_pool1d(functional.pad(inputs, self._pads), self._size, self._stride)
