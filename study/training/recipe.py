"""How a network is trained."""

from dataclasses import dataclass, field

from study.training.optimizers import Optimizer
from study.training.regularizers import Regularizer


@dataclass(frozen=True)
class Recipe:
    optimizer: Optimizer
    learning_rate: float
    batch_size: int
    epochs: int
    regularizer: Regularizer = field(default_factory=Regularizer)
