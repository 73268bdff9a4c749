"""Changes to the layers of any network, which the regularizers ask for."""

from collections.abc import Callable, Sequence

from torch import nn

from study.training.kernels.dropout import Dropout

WEIGHT_LAYERS = (nn.Linear, nn.Conv1d)


class Branches(nn.ModuleList):
    """Networks side by side on one input. Each has a first layer, and is changed by itself."""


class BlockNorm(nn.BatchNorm1d):
    """Part of a convolution block, with Keras's epsilon. The dense layers still lack theirs."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-3)


def add_dropout(network: nn.Module, rate: float) -> None:
    for branch in _branches(network):
        dense = _layers(branch, (nn.Linear,))
        _insert_before(branch, dense[1:] or dense, lambda _: Dropout(rate))


def add_batch_norm(network: nn.Module, momentum: float) -> None:
    def normaliser(layer: nn.Module) -> nn.Module:
        width = layer.get_parameter("weight").shape[1] * getattr(layer, "groups", 1)
        return nn.BatchNorm1d(width, momentum=momentum)

    for branch in _branches(network):
        if _layers(branch, (nn.BatchNorm1d,)) == _layers(branch, (BlockNorm,)):
            _insert_before(branch, _layers(branch, WEIGHT_LAYERS)[1:], normaliser)


def _branches(network: nn.Module) -> list[nn.Module]:
    groups = (each for each in network.modules() if isinstance(each, Branches))
    return [branch for group in groups for branch in group] or [network]


def _layers(network: nn.Module, kinds: tuple[type[nn.Module], ...]) -> list[str]:
    return [name for name, layer in network.named_modules() if isinstance(layer, kinds)]


def _insert_before(
    network: nn.Module, names: Sequence[str], make: Callable[[nn.Module], nn.Module]
) -> None:
    for name in names:
        layer = network.get_submodule(name)
        network.set_submodule(name, nn.Sequential(make(layer), layer))
