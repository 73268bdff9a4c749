"""How a network is trained."""

from dataclasses import dataclass, field
from enum import StrEnum

import torch
from torch import nn

from study.training.regularizers import Regularizer

# Keras's constants, which the paper used; torch's are 1e-8 and 0.99.
_EPSILON = 1e-7
_RHO = 0.9


class Optimizer(StrEnum):
    ADAM = "adam"
    RMSPROP = "rmsprop"


@dataclass(frozen=True)
class Recipe:
    optimizer: Optimizer
    learning_rate: float
    batch_size: int
    epochs: int
    regularizer: Regularizer = field(default_factory=Regularizer)

    def make_optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        parameters, rate = list(network.parameters()), self.learning_rate
        if self.optimizer is Optimizer.ADAM:
            return torch.optim.Adam(parameters, rate, eps=_EPSILON, fused=True)
        return torch.optim.RMSprop(parameters, rate, alpha=_RHO, eps=_EPSILON)
