"""Regularizers. To add one, override the hooks that it needs and list it in `REGULARIZERS`.

`--help` takes their names from here, so torch is imported only inside the hooks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor, nn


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
        from study.training.layers import add_dropout

        add_dropout(network, self.strength)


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
        from study.training.layers import add_batch_norm

        add_batch_norm(network, self.strength)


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
        return inputs + self.strength * inputs.new_empty(inputs.shape).normal_()


@dataclass(frozen=True)
class RandomShift(Regularizer):
    """Shifts each trace by up to this many samples either way, filling with the mean."""

    strength: float = 2.0
    whole_strength = True

    def perturb(self, inputs: Tensor) -> Tensor:
        import torch

        count, samples = inputs.shape
        reach = min(int(self.strength), samples)
        windows = torch.nn.functional.pad(inputs, (reach, reach)).unfold(1, samples, 1)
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


def _weights(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]
