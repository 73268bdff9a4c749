"""The time estimate of --dry-run: a few real steps of each width, scaled up."""

import time
from collections.abc import Mapping, Sequence
from functools import cache

import torch

from study.robustness.attacks.pgd import Pgd
from study.robustness.attacks.threat import Ball
from study.robustness.networks import build_network
from study.robustness.scheduling import TYPICAL_STANDING, WidthJob
from study.training.transfers import wait_for

_TIMED_STEPS = 3
_MOST_TIMED_IMAGES = 100
_TRAINING_OVER_ATTACK = 1.5
"""A training step also needs the weights' gradients."""


def estimate_seconds(
    shapes: Mapping[str, tuple[int, ...]], trainings: Sequence[WidthJob], device: torch.device
) -> list[float]:
    """How long each training and its attacks would take here. `shapes` are each space's images'."""
    designs = {training.key.space: training.design for training in trainings}

    @cache
    def per_pass(space: str, width: int, count: int) -> float:
        design, shape, timed = designs[space], shapes[space], min(count, _MOST_TIMED_IMAGES)
        network = build_network(design.network, width, shape, 10)
        network.to(device).eval().requires_grad_(False)
        network.register_forward_hook(lambda *_: wait_for(device))
        images = torch.rand(timed, *shape, device=device)
        labels = network(images).argmax(dim=1)
        attack, ball = (
            Pgd(steps=_TIMED_STEPS - 1, keep_best=False),
            Ball(design.norm, 0.1),
        )
        for _ in range(2):  # the first pays for allocations
            started = time.perf_counter()
            attack.run(network, images, labels, ball).losses.cpu()
        return (time.perf_counter() - started) / _TIMED_STEPS * count / timed

    def seconds(training: WidthJob) -> float:
        design, (space, width, _) = training.design, training.key
        standing = max(int(design.test_images * TYPICAL_STANDING), 1)
        attacking = training.passes * per_pass(space, width, standing)
        if not training.trains:
            return attacking
        steps = design.epochs * design.train_images / design.batch_size
        return attacking + _TRAINING_OVER_ATTACK * steps * per_pass(space, width, design.batch_size)

    return list(map(seconds, trainings))
