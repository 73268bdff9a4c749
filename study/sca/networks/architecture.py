"""The shape of MLPs and CNNs, and their size on traces of a given length."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self


class Activation(StrEnum):
    RELU = "relu"
    SELU = "selu"
    ELU = "elu"


class Initializer(StrEnum):
    RANDOM_UNIFORM = "random_uniform"
    GLOROT_UNIFORM = "glorot_uniform"
    HE_UNIFORM = "he_uniform"


class Pooling(StrEnum):
    AVERAGE = "average"
    MAX = "max"


class Padding(StrEnum):
    SAME = "same"
    VALID = "valid"


class NormPlace(StrEnum):
    """Where a convolution block has its batch normalisation."""

    NONE = "none"
    BEFORE_POOLING = "before_pooling"
    AFTER_POOLING = "after_pooling"


class InputScaling(StrEnum):
    PER_SAMPLE = "per_sample"
    PER_TRACE = "per_trace"


@dataclass(frozen=True)
class Window:
    """A window of `size` sliding over `length` positions, by Keras's rules."""

    length: int
    size: int
    stride: int
    padding: Padding

    @property
    def outputs(self) -> int:
        """A window longer than its input is padded even under `valid`, so every draw builds.

        >>> Window(10, 4, 4, Padding.SAME).outputs, Window(10, 4, 4, Padding.VALID).outputs
        (3, 2)
        """
        if self.padding is Padding.VALID and self.size <= self.length:
            return (self.length - self.size) // self.stride + 1
        return math.ceil(self.length / self.stride)

    @property
    def pads(self) -> tuple[int, int]:
        """Positions added before and after the input. The odd one goes after."""
        total = max((self.outputs - 1) * self.stride + self.size - self.length, 0)
        return total // 2, total - total // 2

    @property
    def idle_taps(self) -> tuple[int, int]:
        """How many of the window's first and last positions only ever see padding."""
        travel = (self.outputs - 1) * self.stride
        before, after = self.pads
        return max(before - travel, 0), max(after - travel, 0)


@dataclass(frozen=True)
class ConvBlock:
    """A convolution, the activation, then pooling."""

    filters: int
    kernel: int
    pool_type: Pooling
    pool_size: int
    pool_stride: int
    stride: int = 1


_OPTIONAL: Mapping[str, Any] = {
    "padding": Padding,
    "pool_padding": Padding,
    "conv_batch_norm": NormPlace,
    "input_pool": int,
    "conv_initializer": Initializer,
    "output_initializer": Initializer,
}


@dataclass(frozen=True)
class Architecture:
    """An MLP or, with convolution blocks in front, a CNN."""

    dense_layers: int
    neurons: int
    activation: Activation
    initializer: Initializer
    batch_norm: bool = False
    blocks: tuple[ConvBlock, ...] = ()
    padding: Padding = Padding.SAME
    pool_padding: Padding | None = None
    """None means as `padding`."""
    conv_batch_norm: NormPlace = NormPlace.NONE
    input_pool: int = 1
    """So many samples are averaged before the first layer."""
    conv_initializer: Initializer | None = None
    output_initializer: Initializer | None = None
    """For both, None means as `initializer`."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The shape that a model's hyperparameters describe."""
        blocks = tuple(
            ConvBlock(
                filters=values.get(f"filters_{layer}", values["filters"] * 2 ** (layer - 1)),
                kernel=values[f"kernel_{layer}"],
                pool_type=Pooling(values[f"pool_type_{layer}"]),
                pool_size=values[f"pool_size_{layer}"],
                pool_stride=values[f"pool_stride_{layer}"],
                stride=values.get(f"conv_stride_{layer}", values.get("conv_stride", 1)),
            )
            for layer in range(1, values.get("conv_layers", 0) + 1)
        )
        optional = {name: kind(values[name]) for name, kind in _OPTIONAL.items() if name in values}
        return cls(
            values["dense_layers"],
            values["neurons"],
            Activation(values["activation"]),
            Initializer(values["initializer"]),
            values["batch_norm"],
            blocks,
            **optional,
        )

    def input_window(self, samples: int) -> Window:
        """The pooling before the first layer. It leaves no sample out."""
        return Window(samples, self.input_pool, self.input_pool, Padding.SAME)

    def windows(self, samples: int) -> list[tuple[int, ConvBlock, Window, Window]]:
        """Per block: its input channels, itself, and its convolution and pooling windows."""
        windows = []
        channels, length = 1, self.input_window(samples).outputs
        pool_padding = self.pool_padding or self.padding
        for block in self.blocks:
            convolution = Window(length, block.kernel, block.stride, self.padding)
            pooling = Window(convolution.outputs, block.pool_size, block.pool_stride, pool_padding)
            windows.append((channels, block, convolution, pooling))
            channels, length = block.filters, pooling.outputs
        return windows

    def dense_widths(self, samples: int, classes: int) -> list[int]:
        """The layers' sizes, from the first dense layer's input to the output."""
        features = self.input_window(samples).outputs
        for _, block, _, pooling in self.windows(samples):
            features = block.filters * pooling.outputs
        return [features, *[self.neurons] * self.dense_layers, classes]
