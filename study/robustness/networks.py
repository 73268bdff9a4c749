"""Networks whose size one width sets. To add one, write its function and list it in `FAMILIES`.

Each goes from (batch, channels, height, width) to logits.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.training.devices import is_out_of_memory
from study.training.weights import with_weights

SMALLEST_SIDE = 8


def build_network(family: str, width: int, shape: tuple[int, ...], classes: int) -> nn.Module:
    """`shape` is one image's. The weights are torch's defaults, from its global generator."""
    return _laid_out(FAMILIES[family](width, shape, classes))


def restored_network(
    family: str, width: int, shape: tuple[int, ...], classes: int, arrays: Mapping[str, Any]
) -> nn.Module | None:
    """In evaluation mode, computing exactly as when it was stored. None if `arrays` do not fit."""
    try:
        return _laid_out(with_weights(partial(FAMILIES[family], width, shape, classes), arrays))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None


def _laid_out(network: Any) -> nn.Module:
    # Convolutions and pooling on a CPU take about two thirds of the time in this layout.
    laid_out: nn.Module = network.to(memory_format=torch.channels_last)
    return laid_out


def _cnn(width: int, shape: tuple[int, ...], classes: int) -> nn.Module:
    positions = math.prod(((side - 5) // 2 + 1) // 2 for side in shape[1:])
    return nn.Sequential(
        nn.Conv2d(shape[0], width, 3),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, 2 * width, 3, stride=2),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2 * width * positions, classes),
    )


def _fully_connected(width: int, shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), width),
        nn.ReLU(),
        nn.Linear(width, 8 * width),
        nn.ReLU(),
        nn.Linear(8 * width, classes),
    )


def _resnet(width: int, shape: tuple[int, ...], classes: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(shape[0], width, 3, padding=1, bias=False)]
    channels = width
    for factor, stride in ((1, 1), (2, 2), (4, 2)):
        wider = factor * width
        layers += [
            _PreActivationBlock(channels, wider, stride),
            _PreActivationBlock(wider, wider, 1),
        ]
        channels = wider
    head = [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *head, nn.Linear(channels, classes))


FAMILIES = {"cnn": _cnn, "fc": _fully_connected, "resnet": _resnet}


class _PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.BatchNorm2d(inputs), nn.BatchNorm2d(outputs)
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.second = nn.Conv2d(outputs, outputs, 3, stride, padding=1, bias=False)
        self.shortcut = nn.Identity() if inputs == outputs else _Projection(inputs, outputs, stride)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(functional.relu(self.first_norm(inputs)))
        outputs: Tensor = self.second(functional.relu(self.second_norm(hidden)))
        return outputs.add_(self.shortcut(inputs))


class _Projection(nn.Conv2d):
    """A strided 1×1 convolution, as a slice and a convolution of stride 1.

    Given the stride, channels_last and fewer channels than a vector holds, oneDNN writes past its
    workspace in the backward pass: a crash, or wrong gradients (uxlfoundation/oneDNN#6035).
    """

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)
        self._step = stride

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[..., :: self._step, :: self._step])
