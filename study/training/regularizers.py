"""Regularizers. To add one, override the hooks that it needs and list it in `REGULARIZERS`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.training.kernels import dropout

WEIGHT_LAYERS = (nn.Linear, nn.Conv1d)


@dataclass(frozen=True)
class Regularizer:
    """The hooks of the fit loop. This base class changes nothing."""

    strength: float | None = None

    upper_limit: ClassVar[float] = math.inf
    whole_strength: ClassVar[bool] = False
    held_out_share: ClassVar[float] = 0.0
    """This share of the training examples is not trained on, and chooses the epoch to keep."""

    def adapt(self, network: nn.Module) -> None:
        """Add layers to an initialised network."""

    def perturb(self, inputs: Tensor) -> Tensor:
        """Change a training batch."""
        return inputs

    def objective(
        self, loss: Tensor, log_probs: Tensor, labels: Tensor, network: nn.Module
    ) -> Tensor:
        """What to minimise, given the batch's cross-entropy."""
        return loss

    def should_stop(self, held_out_losses: Sequence[float]) -> bool:
        return False


@dataclass(frozen=True)
class Dropout(Regularizer):
    """Drops this share of the output of each hidden dense layer."""

    strength: float = 0.5
    upper_limit = 1.0

    def adapt(self, network: nn.Module) -> None:
        dense = _layers(network, (nn.Linear,))
        _insert_before(network, dense[1:] or dense, lambda _: dropout.Dropout(self.strength))


@dataclass(frozen=True)
class L1(Regularizer):
    """Adds strength × Σ |weight| to the loss. Biases are free."""

    strength: float = 1e-4

    def objective(
        self, loss: Tensor, log_probs: Tensor, labels: Tensor, network: nn.Module
    ) -> Tensor:
        return loss + self.strength * sum(weight.abs().sum() for weight in _weights(network))


@dataclass(frozen=True)
class L2(Regularizer):
    """Adds strength × Σ weight² to the loss, as Keras does. Biases are free."""

    strength: float = 1e-3

    def objective(
        self, loss: Tensor, log_probs: Tensor, labels: Tensor, network: nn.Module
    ) -> Tensor:
        return loss + self.strength * sum(weight.square().sum() for weight in _weights(network))


@dataclass(frozen=True)
class BatchNorm(Regularizer):
    """Normalises the input of every layer but the first. The strength is its momentum."""

    strength: float = 0.1
    upper_limit = 1.0

    def adapt(self, network: nn.Module) -> None:
        def normaliser(layer: nn.Module) -> nn.Module:
            width = layer.get_parameter("weight").shape[1] * getattr(layer, "groups", 1)
            return nn.BatchNorm1d(width, momentum=self.strength)

        if not _layers(network, (nn.BatchNorm1d,)):
            _insert_before(network, _layers(network, WEIGHT_LAYERS)[1:], normaliser)


@dataclass(frozen=True)
class LabelSmoothing(Regularizer):
    """Moves this share of each label's weight to the batch's class frequencies.

    Smoothing towards uniform would inflate rare classes, and bias the likelihood score.
    """

    strength: float = 0.1
    upper_limit = 1.0

    def objective(
        self, loss: Tensor, log_probs: Tensor, labels: Tensor, network: nn.Module
    ) -> Tensor:
        return (1 - self.strength) * loss - self.strength * log_probs.mean(dim=0)[labels].mean()


@dataclass(frozen=True)
class InputNoise(Regularizer):
    """Adds Gaussian noise of this many standard deviations to each sample."""

    strength: float = 0.5

    def perturb(self, inputs: Tensor) -> Tensor:
        return inputs + self.strength * torch.randn_like(inputs)


@dataclass(frozen=True)
class RandomShift(Regularizer):
    """Shifts each trace by up to this many samples either way, filling with the mean."""

    strength: float = 2.0
    whole_strength = True

    def perturb(self, inputs: Tensor) -> Tensor:
        count, samples = inputs.shape
        reach = min(int(self.strength), samples)
        windows = functional.pad(inputs, (reach, reach)).unfold(1, samples, 1)
        starts = torch.randint(2 * reach + 1, (count,), device=inputs.device)
        return windows[torch.arange(count, device=inputs.device), starts]


@dataclass(frozen=True)
class EarlyStopping(Regularizer):
    """Stops after this many epochs without a lower loss on a tenth of the profiling traces."""

    strength: float = 10.0
    whole_strength = True
    held_out_share = 0.1

    def should_stop(self, held_out_losses: Sequence[float]) -> bool:
        best_epoch = held_out_losses.index(min(held_out_losses))
        return len(held_out_losses) - 1 - best_epoch >= self.strength


REGULARIZERS: dict[str, type[Regularizer]] = {
    "dropout": Dropout,
    "l1": L1,
    "l2": L2,
    "batch_norm": BatchNorm,
    "label_smoothing": LabelSmoothing,
    "input_noise": InputNoise,
    "random_shift": RandomShift,
    "early_stopping": EarlyStopping,
}


def _layers(network: nn.Module, kinds: tuple[type[nn.Module], ...]) -> list[str]:
    return [name for name, layer in network.named_modules() if isinstance(layer, kinds)]


def _weights(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]


def _insert_before(
    network: nn.Module, names: Sequence[str], make: Callable[[nn.Module], nn.Module]
) -> None:
    for name in names:
        layer = network.get_submodule(name)
        network.set_submodule(name, nn.Sequential(make(layer), layer))
