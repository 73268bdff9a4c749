"""The memory without which a network cannot be trained."""

from contextlib import suppress

import torch

from study.memory import own_memory
from study.sca.networks.architecture import NormPlace
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import Layers
from study.training.weights import count_parameters

_WEIGHT_COPIES = 4
"""The weights, their gradients, one moment of the optimizer, and the best epoch's weights."""
_LONG_TRACE = 10_000
"""From here on, a user's network is built once more, without storage, to count its weights."""


def least_memory(
    configuration: Configuration, samples: int, classes: int, size: int, on_card: bool = False
) -> int:
    """Bytes for a training on `size` traces. A lower bound, so nothing that works is refused.

    Per trace of a batch, it counts the input, and each block's output with its gradient. The CPU's
    kernels keep a block's output only after pooling, unless batch normalisation comes between.
    """
    weights, per_trace = 0, samples
    if architecture := configuration.architecture:
        _, weights, windows, _ = Layers.of(configuration, architecture, samples, classes)
        has_norm = architecture.batch_norm or architecture.conv_batch_norm is not NormPlace.NONE
        for _, block, convolution, pooling in windows:
            kept = convolution if on_card or has_norm else pooling
            per_trace += 2 * kept.outputs * block.filters
    elif samples >= _LONG_TRACE:
        # A function that cannot run like this stays of unknown size.
        with suppress(Exception), torch.device("meta"):
            weights = count_parameters(configuration.build(samples, classes))
    return 4 * (_WEIGHT_COPIES * weights + per_trace * min(configuration.recipe.batch_size, size))


def check_room(
    configuration: Configuration, samples: int, classes: int, size: int, held: int
) -> None:
    """Before a training on a CPU, beside `held` bytes of traces. A card fails cleanly by itself.

    The system would grant the memory, and then kill this process or another.
    """
    needed, memory = least_memory(configuration, samples, classes, size), own_memory()
    if needed > memory.free - held:
        raise MemoryError(
            f"it needs at least {needed / 1e9:.1f} GB beside the traces, and does not fit into"
            f" {memory.name}"
        )
