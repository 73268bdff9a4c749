"""A rough cost per training, to start long ones first and to scale measured times."""

from itertools import pairwise
from typing import NamedTuple

from study.sca.networks.architecture import Architecture, ConvBlock, Window
from study.sca.networks.configuration import Configuration
from study.sca.networks.shares import SHARES, share_bits

# Seconds on one core. Only their ratios matter: every estimate shown is scaled by a measurement.
_PER_DENSE_PRODUCT = 4.5e-11
_PER_CONV_PRODUCT = 1.2e-10
_PER_ACTIVATION = 1.2e-8
_PER_INPUT = 1e-9
_PER_WEIGHT_UPDATE = 1.5e-9
_PER_LAYER_STEP = 1e-4
_PER_CUSTOM_TRACE = 5e-5
_EVALUATION = 0.2
_HEAD_ACTIVATIONS = 8
_PREDICTED_TRACES, _PREDICTED_VALUES = 2000, 1 << 22


class Layers(NamedTuple):
    """Of the whole network, with all of its branches."""

    widths: list[int]
    dense_weights: int
    windows: list[tuple[int, ConvBlock, Window, Window]]
    share_values: int = 0
    """How many values an XOR head works on."""

    @classmethod
    def of(
        cls, configuration: Configuration, shape: Architecture, samples: int, classes: int
    ) -> "Layers":
        features = configuration.hyperparameters.get("share_features")
        widths, windows = shape.dense_widths(samples, features or classes), shape.windows(samples)
        weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        if not features:
            return cls(widths, weights, windows)
        return cls(SHARES * widths, SHARES * weights, SHARES * windows, 1 << share_bits(classes))


def training_cost(configuration: Configuration, samples: int, classes: int, size: int) -> float:
    """Nominal seconds on one core, from the products and layers per trace and per step."""
    recipe, architecture = configuration.recipe, configuration.architecture
    if not architecture:
        return _EVALUATION + recipe.epochs * size * _PER_CUSTOM_TRACE
    widths, weights, windows, values = Layers.of(configuration, architecture, samples, classes)
    per_trace = samples * _PER_INPUT + weights * _PER_DENSE_PRODUCT
    per_trace += SHARES * values * (values * _PER_DENSE_PRODUCT + _PER_ACTIVATION)
    for channels, block, convolution, _ in windows:
        taps = convolution.size - sum(convolution.idle_taps)
        per_output = channels * taps * _PER_CONV_PRODUCT + _PER_ACTIVATION
        per_trace += convolution.outputs * block.filters * per_output
    layers = len(widths) + 3 * len(windows)
    per_step = layers * _PER_LAYER_STEP + weights * _PER_WEIGHT_UPDATE
    return _EVALUATION + recipe.epochs * size * (per_trace + per_step / recipe.batch_size)


def classical_cost(samples: int, size: int) -> float:
    return _EVALUATION + size * (10 * samples * _PER_INPUT + min(samples, 1024) ** 2 * 2e-11)


def prediction_batch(batch_size: int, samples: int, on_card: bool) -> int:
    """On a card, validating in small batches would cost the host more than the steps do."""
    larger = min(_PREDICTED_TRACES, _PREDICTED_VALUES // samples)
    return max(batch_size, larger) if on_card else batch_size


def training_memory(configuration: Configuration, samples: int, classes: int) -> int:
    """Bytes on a card, generously: the weights, their copies, a step and a prediction.

    Unknown beyond the shipped families. Another gets more room if it runs out.
    """
    if not (architecture := configuration.architecture):
        return 0
    widths, weights, windows, values = Layers.of(configuration, architecture, samples, classes)
    activations = samples + sum(widths) + _HEAD_ACTIVATIONS * values
    for channels, block, convolution, _ in windows:
        weights += channels * block.filters * block.kernel
        activations += convolution.outputs * block.filters
    batch_size = configuration.recipe.batch_size
    traces = 6 * batch_size + 3 * prediction_batch(batch_size, samples, on_card=True)
    return 4 * (10 * weights + activations * traces)
