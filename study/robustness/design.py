"""What a robustness space fixes: everything but the width and the seed."""

from dataclasses import dataclass

from study.robustness.terms import Norm


@dataclass(frozen=True)
class Design:
    network: str
    epochs: int
    batch_size: int
    learning_rate: float
    crop: int | None
    """Train on random, flipped crops of this side, and resize the test images to it."""
    train_images: int
    test_images: int
    norm: Norm
    budgets: tuple[float, ...]
    """Ascending, and above 0."""
