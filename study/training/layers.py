"""Changes to the layers of any network, which the regularizers ask for."""

from collections.abc import Callable, Sequence

from torch import nn

from study.training.kernels.dropout import Dropout

WEIGHT_LAYERS = (nn.Linear, nn.Conv1d)


def add_dropout(network: nn.Module, rate: float) -> None:
    dense = _layers(network, (nn.Linear,))
    _insert_before(network, dense[1:] or dense, lambda _: Dropout(rate))


def add_batch_norm(network: nn.Module, momentum: float) -> None:
    def normaliser(layer: nn.Module) -> nn.Module:
        width = layer.get_parameter("weight").shape[1] * getattr(layer, "groups", 1)
        return nn.BatchNorm1d(width, momentum=momentum)

    if not _layers(network, (nn.BatchNorm1d,)):
        _insert_before(network, _layers(network, WEIGHT_LAYERS)[1:], normaliser)


def _layers(network: nn.Module, kinds: tuple[type[nn.Module], ...]) -> list[str]:
    return [name for name, layer in network.named_modules() if isinstance(layer, kinds)]


def _insert_before(
    network: nn.Module, names: Sequence[str], make: Callable[[nn.Module], nn.Module]
) -> None:
    for name in names:
        layer = network.get_submodule(name)
        network.set_submodule(name, nn.Sequential(make(layer), layer))
