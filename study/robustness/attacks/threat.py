"""What an attacker may change, and the check that every example has to pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from study.robustness.terms import Norm

Model = Callable[[Tensor], Tensor]
"""From images in [0, 1], shaped (count, channels, height, width), to logits."""

_ROUNDING = 1e-5
"""By this share, and a tenth of it outright, a float32 example may seem to exceed its budget."""


@dataclass(frozen=True)
class Ball:
    """The images within `radius` of the original, whose pixels stay in [0, 1]."""

    norm: Norm
    radius: float

    def unbounded(self, pixels: int) -> "Ball":
        """The smallest ball that holds every image."""
        return Ball(self.norm, math.sqrt(pixels) if self.norm is Norm.L2 else 1.0)

    def size(self, change: Tensor) -> Tensor:
        """The norm of each image's change, shaped (count, 1, 1, 1) to broadcast over it."""
        order = 2 if self.norm is Norm.L2 else math.inf
        sizes: Tensor = torch.linalg.vector_norm(change, order, dim=(1, 2, 3), keepdim=True)
        return sizes

    def project(self, candidates: Tensor, originals: Tensor) -> Tensor:
        """Clips to [0, 1], then scales (L2) or clips (L∞) the change to fit the radius."""
        change = candidates.clamp(0, 1) - originals
        if self.norm is Norm.L2:
            change *= (self.radius / self.size(change).clamp_min(1e-12)).clamp_max(1)
        else:
            change.clamp_(-self.radius, self.radius)
        return (originals + change).clamp_(0, 1)

    def random_points(self, originals: Tensor) -> Tensor:
        """Random starts, from torch's global generator: within the L∞ ball, or on the L2 sphere."""
        if self.norm is Norm.LINF:
            change = self.radius * (2 * torch.rand_like(originals) - 1)
            return self.project(originals + change, originals)
        direction = torch.randn_like(originals)
        return self.project(originals + self.radius * direction / self.size(direction), originals)

    def descent(self, gradient: Tensor, points: Tensor) -> Tensor:
        """The step of size 1 that lowers the loss most: −sign(g) for L∞, and −g / ‖g‖ for L2."""
        if self.norm is Norm.LINF:
            return -gradient.sign()
        # Most of a digit's pixels sit at 0, where a step outwards would be clipped and wasted.
        blocked = ((points <= 0) & (gradient > 0)) | ((points >= 1) & (gradient < 0))
        gradient = gradient.masked_fill(blocked, 0)
        # Scaled first, since the squares of a confident model's gradient underflow.
        gradient = gradient / gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-37)
        return -gradient / self.size(gradient).clamp_min(1e-12)

    def holds(self, candidates: Tensor, originals: Tensor) -> Tensor:
        """Per image, whether the candidate is in the ball and in [0, 1]. One with a NaN is not."""
        in_range = ((candidates >= 0) & (candidates <= 1)).flatten(1).all(dim=1)
        sizes = self.size(candidates.double() - originals.double()).flatten()
        return in_range & (sizes <= self.radius * (1 + _ROUNDING) + _ROUNDING / 10)


@torch.no_grad()
def misclassified(model: Model, images: Tensor, labels: Tensor) -> Tensor:
    """Per image, whether the model gives another label. Logits that are not finite do not count."""
    logits = model(images)
    return (logits.argmax(dim=1) != labels) & logits.isfinite().all(dim=1)


def adversarial(
    model: Model, candidates: Tensor, originals: Tensor, labels: Tensor, ball: Ball
) -> Tensor:
    """Per image, whether what an attack returned is within the ball and is misclassified."""
    return ball.holds(candidates, originals) & misclassified(model, candidates, labels)
