"""A CNN's convolution blocks, as plain torch layers that fused kernels stand in for on a CPU."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.sca.networks.architecture import Activation, Architecture, NormPlace, Pooling, Window
from study.sca.networks.fused_blocks import FusedBlocks, block_geometry
from study.training.layers import BlockNorm

ACTIVATIONS = {Activation.RELU: nn.ReLU, Activation.SELU: nn.SELU, Activation.ELU: nn.ELU}


class Convolutions(nn.Module):
    """All of a CNN's blocks, from (batch, samples) after any input pooling to (batch, features)."""

    def __init__(self, architecture: Architecture, samples: int) -> None:
        super().__init__()
        self.plain = nn.Sequential(nn.Unflatten(1, (1, architecture.input_window(samples).outputs)))
        self._geometries = []
        self._has_block_norm = architecture.conv_batch_norm is not NormPlace.NONE
        for channels, block, convolution, pooling in architecture.windows(samples):
            pool = _MaxPool(pooling) if block.pool_type is Pooling.MAX else AveragePool(pooling)
            activation, norm = ACTIVATIONS[architecture.activation](), BlockNorm(block.filters)
            ends: dict[NormPlace, list[nn.Module]] = {
                NormPlace.NONE: [pool],
                NormPlace.BEFORE_POOLING: [norm, pool],
                NormPlace.AFTER_POOLING: [pool, norm],
            }
            self.plain.extend([_Convolution(channels, block.filters, convolution), activation])
            self.plain.extend(ends[architecture.conv_batch_norm])
            self._geometries.append(
                block_geometry(convolution, pooling, block.pool_type, architecture.activation)
            )
        self.plain.append(nn.Flatten())

    def forward(self, inputs: Tensor) -> Tensor:
        # The kernels know nothing of batch normalisation, which may also wrap a convolution.
        bare = [layer for layer in self.plain if isinstance(layer, _Convolution)]
        has_norm = self._has_block_norm or len(bare) < len(self._geometries)
        if not inputs.is_cpu or inputs.dtype != torch.float32 or has_norm:
            outputs: Tensor = self.plain(inputs)
            return outputs
        fused: Callable[..., Tensor] = FusedBlocks.apply
        return fused(
            inputs, self._geometries, *(p for layer in bare for p in (layer.weight, layer.bias))
        )


class _Convolution(nn.Conv1d):
    """Keras's Conv1D. Taps that only ever see padding are kept but not computed."""

    def __init__(self, channels: int, filters: int, window: Window) -> None:
        super().__init__(channels, filters, window.size, window.stride)
        (before, after), (idle_first, idle_last) = window.pads, window.idle_taps
        self._pads = (before - idle_first, after - idle_last)
        self._taps = slice(idle_first, window.size - idle_last)

    def forward(self, input: Tensor) -> Tensor:
        padded, taps = functional.pad(input, self._pads), self.weight[..., self._taps]
        if taps.shape[2] == 1:
            # One tap with a stride corrupts oneDNN's memory if torch lays the channels last
            # (uxlfoundation/oneDNN#6035).
            return functional.conv1d(padded[..., :: self.stride[0]], taps, self.bias)
        return functional.conv1d(padded, taps, self.bias, self.stride)


class _MaxPool(nn.Module):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._pads, self._size, self._stride = window.pads, window.size, window.stride

    def forward(self, inputs: Tensor) -> Tensor:
        padded = functional.pad(inputs, self._pads, value=-math.inf)
        return functional.max_pool1d(padded, self._size, self._stride)


class AveragePool(nn.Module):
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
