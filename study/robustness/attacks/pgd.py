"""Projected gradient descent, which keeps its path for the indicators of attack failure."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from study.robustness.attacks.threat import Ball, Model, misclassified
from study.training.transfers import wait_for

NOISE = 4 / 255
"""The reach of the noise that tests a model's stability, and that gradients are averaged over."""

STEPS = 100
_TRAVEL = 2.5
"""The default steps add up to this many radii."""
_LEAK = 1e-3
_CLEARLY_FOOLED = -1e-3
"""A margin that rounding in another batch cannot undo."""


class Loss(StrEnum):
    """What PGD minimises, per image."""

    CROSS_ENTROPY = "cross_entropy"
    """The log-probability of the true class. It rounds to 0 where a model is confident."""
    MARGIN = "margin"
    """The true class's logit less the largest other one."""

    def of(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Shapes: (images, classes) and (images,), to (images,)."""
        if self is Loss.CROSS_ENTROPY:
            return -functional.cross_entropy(logits, labels, reduction="none")
        others = logits.scatter(1, labels[:, None], -math.inf)
        return logits.gather(1, labels[:, None])[:, 0] - others.amax(dim=1)


@dataclass(frozen=True)
class Trajectory:
    """What an attack did, per image."""

    examples: Tensor
    losses: Tensor
    """Shaped (steps + 1, images). NaN after an image was fooled and left."""
    has_gradient: Tensor
    """The first gradient is not all zero."""
    fooled_on_the_way: Tensor
    """Some iterate fooled the model."""
    fooled_surrogate: Tensor
    """The example fools the surrogate, if there is one."""


@dataclass(frozen=True)
class Pgd:
    """Untargeted projected gradient descent (PGD). Each step is

        x ← project(x + step × descent(∇ loss(x)))

    with the `Ball`'s projection and steepest descent. The best iterate is the one with the lowest
    margin, and an image is left alone once it clearly fools the model.

    >>> model = lambda images: torch.stack([images.sum((1, 2, 3)), torch.ones(len(images))], 1)
    >>> image, label = torch.full((1, 1, 2, 2), 0.5), torch.tensor([0])
    >>> from study.robustness.terms import Norm
    >>> paths = [Pgd().run(model, image, label, Ball(Norm.L2, radius)) for radius in (0.49, 0.51)]
    >>> [bool(path.fooled_on_the_way) for path in paths]
    [False, True]
    """

    loss: Loss = Loss.MARGIN
    steps: int = STEPS
    step: float | None = None
    """Default: 2.5 radii in 100 steps."""
    random_start: bool = False
    """Otherwise it starts at the image."""
    keep_best: bool = True
    """Otherwise the last iterate is returned."""
    leaky: bool = False
    """A little of the gradient passes ReLUs that are off. The outputs stay as they are."""
    noise_draws: int = 0
    """Each gradient is the mean over this many draws of noise."""
    surrogate: Model | None = None
    """Gives the gradients in the model's place."""

    def run(self, model: Model, images: Tensor, labels: Tensor, ball: Ball) -> Trajectory:
        """Attacks images in [0, 1], shaped (count, channels, height, width), within `ball`."""
        points = ball.random_points(images) if self.random_start else images
        step = self.step or default_step(ball)
        examples, lowest = points.clone(), images.new_full((len(images),), math.inf)
        losses = images.new_full((self.steps + 1, len(images)), math.nan)
        fooled = torch.zeros_like(labels, dtype=torch.bool)
        active, originals, classes = torch.arange(len(images), device=images.device), images, labels
        for number in range(self.steps + 1):
            losses[number, active], gradient, margins = self._probe(model, points, classes)
            wait_for(images.device)
            if number == 0:
                has_gradient = gradient.flatten(1).any(dim=1)
            fooled[active] |= margins < 0
            kept = (margins < lowest[active]) | (not self.keep_best)
            examples[active[kept]], lowest[active[kept]] = points[kept], margins[kept]
            points = ball.project(points + step * ball.descent(gradient, points), originals)
            if self.keep_best and (done := margins < _CLEARLY_FOOLED).any():
                active, points = active[~done], points[~done]
                originals, classes = originals[~done], classes[~done]
                if not len(active):
                    break
        fooled_surrogate = torch.zeros_like(fooled)
        if self.surrogate:
            fooled_surrogate = misclassified(self.surrogate, examples, labels)
        return Trajectory(examples, losses, has_gradient, fooled, fooled_surrogate)

    def _probe(self, model: Model, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss that is followed, its gradient, and the model's own margin."""
        followed = self.surrogate or model
        if self.noise_draws:
            draws = (self._slope(followed, noisy(points), labels) for _ in range(self.noise_draws))
            loss, gradient = torch.zeros_like(labels, dtype=points.dtype), torch.zeros_like(points)
            for own_loss, own_gradient, _ in draws:
                loss += own_loss / self.noise_draws
                gradient += own_gradient
        else:
            loss, gradient, logits = self._slope(followed, points, labels)
        with torch.no_grad():
            if self.noise_draws or self.surrogate:
                logits = model(points)
            return loss, gradient, Loss.MARGIN.of(logits, labels)

    def _slope(self, model: Model, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient and the logits. A gradient that is missing or not finite is 0."""
        points = points.detach().requires_grad_()
        with torch.enable_grad(), _LeakyGradients() if self.leaky else nullcontext():
            logits = model(points)
            loss = self.loss.of(logits, labels)
            gradient = torch.zeros_like(points)
            if loss.requires_grad:
                (gradient,) = torch.autograd.grad(loss.sum(), points, materialize_grads=True)
        return loss.detach(), gradient.nan_to_num(0, 0, 0), logits.detach()


class _LeakyGradients(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Gives every ReLU the gradient of a leaky one, and keeps its output."""
        if func not in (functional.relu, torch.relu, Tensor.relu):
            return func(*args, **(kwargs or {}))
        leaking = functional.leaky_relu(args[0], _LEAK)
        return args[0].detach().relu() + (leaking - leaking.detach())


def default_step(ball: Ball) -> float:
    return _TRAVEL * ball.radius / STEPS


def noisy(images: Tensor) -> Tensor:
    return (images + NOISE * (2 * torch.rand_like(images) - 1)).clamp_(0, 1)
