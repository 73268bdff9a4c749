"""Gives the block kernels to torch, as one differentiable step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.sca.networks.architecture import Activation, Pooling, Window
from study.training.kernels import blocks as kernels
from study.training.kernels.blocks import GROUP, Floats, Geometry
from study.training.kernels.lanes import LANES

_SEGMENT = 40
"""About this many positions' sums and gradients fit in the first-level cache."""
_SLOPE_AND_SATURATION = {
    Activation.RELU: (1.0, 0.0),
    Activation.ELU: (1.0, 1.0),
    Activation.SELU: (1.0507009873554805, 1.7580993408473766),
}


def block_geometry(
    convolution: Window, pooling: Window, pool_type: Pooling, activation: Activation
) -> Geometry:
    firsts = np.arange(pooling.outputs) * pooling.stride - pooling.pads[0]
    read = firsts[:, None] + np.arange(pooling.size)
    computed = np.unique(read.clip(0, pooling.length - 1))
    windows = np.searchsorted(computed, np.stack([firsts, firsts + pooling.size], axis=1))
    starts = computed * convolution.stride - convolution.pads[0]
    step = max(_SEGMENT // min(pooling.size, pooling.stride), 1)
    segments = np.append(np.arange(0, pooling.outputs, step), pooling.outputs)
    return Geometry(
        starts, windows, segments, pool_type is Pooling.MAX, *_SLOPE_AND_SATURATION[activation]
    )


class FusedBlocks(torch.autograd.Function):
    """Takes (batch, samples), the blocks' geometries, and each one's weight and bias in turn."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, shapes: Sequence[Geometry], *parameters: Tensor
    ) -> Tensor:
        tiles = math.ceil(len(inputs) / LANES)
        current = _empty(tiles, inputs.shape[1], 1, LANES)
        kernels.to_lanes(inputs.detach().contiguous()[:, None].numpy(), current)
        ctx.blocks = []
        for shape, weight, bias in zip(shapes, parameters[::2], parameters[1::2], strict=True):
            sums = _empty(_longest_segment(shape), GROUP, LANES)
            biases = _grouped(bias[:, None, None])[:, 0].copy()
            block = current, _grouped(weight), biases, shape, sums
            current = _empty(tiles, len(shape.windows), len(weight), LANES)
            kernels.forward(*block, current)
            ctx.blocks.append((block, weight.shape))
        outputs = torch.empty(len(inputs), current.shape[2], current.shape[1])
        kernels.from_lanes(current, outputs.numpy())
        ctx.last_shape = current.shape
        return outputs.flatten(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), by_outputs = gradients, _empty(*ctx.last_shape)
        count, (_, positions, filters, _) = len(gradient), ctx.last_shape
        kernels.to_lanes(gradient.contiguous().view(count, filters, positions).numpy(), by_outputs)
        by_parameters: list[Tensor] = []
        for number, (block, (filters, channels, taps)) in reversed(list(enumerate(ctx.blocks))):
            inputs, weights, bias, shape, sums = block
            tiles = len(inputs) if number or ctx.needs_input_grad[0] else 0
            by_inputs = torch.zeros(tiles, *inputs.shape[1:]).numpy()
            by_weights, by_bias = np.zeros_like(weights), np.zeros_like(bias)
            slopes = (by_outputs, _empty(*sums.shape), by_weights, by_bias, by_inputs)
            kernels.backward(inputs, weights, bias, shape, sums, *slopes)
            by_filter = by_weights.reshape(-1, taps, channels, GROUP).transpose(0, 3, 2, 1)
            by_parameters[:0] = [
                torch.from_numpy(by_filter.reshape(-1, channels, taps)[:filters]),
                torch.from_numpy(by_bias.reshape(-1)[:filters]),
            ]
            by_outputs = by_inputs
        by_traces = None
        if ctx.needs_input_grad[0]:
            by_traces = torch.empty(count, by_outputs.shape[1])
            kernels.from_lanes(by_outputs, by_traces[:, None].numpy())
        return by_traces, None, *by_parameters


def _longest_segment(shape: Geometry) -> int:
    firsts, ends = shape.windows[shape.segments[:-1], 0], shape.windows[shape.segments[1:] - 1, 1]
    return int((ends - firsts).max())


def _empty(*shape: int) -> Floats:
    """torch aligns to a cache line, and NumPy does not."""
    return torch.empty(shape).numpy()


def _grouped(weight: Tensor) -> Floats:
    """From (filters, channels, taps), with filters of zeros to fill the last group."""
    filters, channels, taps = weight.shape
    padded = np.zeros((math.ceil(filters / GROUP) * GROUP, channels, taps), np.float32)
    padded[:filters] = weight.detach().numpy()
    by_tap = padded.reshape(-1, GROUP, channels, taps).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(by_tap).reshape(-1, taps * channels, GROUP)
