"""Attacks a trained network within a job, and gives the columns and samples that are stored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from study.robustness.attacks.security import Position, Step, security_curve
from study.robustness.attacks.threat import Ball
from study.robustness.design import Design
from study.robustness.terms import AttackName, Indicator
from study.training.host import Host
from study.training.snapshots import State
from study.training.transfers import wait_for

_SHOWN_IMAGES = 12


class AttackedNetwork:
    """A network whose training is over, and the images on which it is attacked."""

    def __init__(
        self,
        network: nn.Module,
        images: Tensor,
        labels: NDArray[np.int64],
        design: Design,
        seed: int,
        host: Host,
    ) -> None:
        self._network, self._images = network.requires_grad_(False), images
        self._labels = torch.tensor(labels, device=host.device)
        self._balls = [Ball(design.norm, radius) for radius in design.budgets]
        self._seed, self._host = seed % 2**32, host
        # The attacks read values back at every step, which would hold the other trainings up.
        network.register_forward_hook(lambda *_: wait_for(host.device))

    def run(
        self,
        attacks: Sequence[AttackName],
        position: Position,
        state: Callable[[], State],
        **options: Any,
    ) -> None:
        """Moves `position` to the end of the curve. `options` are those of `security_curve`."""
        target = self._network, self._images, self._labels
        options |= {"position": position, "on_batch": partial(self._host.snapshots.offer, state)}
        curve = security_curve(*target, self._balls, attacks, self._seed, **options)
        for budget, step in enumerate(curve):
            errors = {str(name): float(m.float().mean()) for name, m in step.broken.items()}
            self._host.on_epoch({"budget": budget, **errors})

    @torch.no_grad()
    def samples(self, examples: Tensor) -> dict[str, Any]:
        def as_bytes(values: Tensor) -> Any:
            return (values[:_SHOWN_IMAGES] * 255).round().byte().tolist()

        return {
            "images": as_bytes(self._images),
            "examples": as_bytes(examples),
            "labels": self._labels[:_SHOWN_IMAGES].tolist(),
            "predictions": self._network(examples[:_SHOWN_IMAGES]).argmax(dim=1).tolist(),
        }


def attack_columns(steps: Sequence[Step]) -> dict[str, Any]:
    """docs/robustness.md describes them."""
    columns: dict[str, Any] = {"rejected": sum(step.rejected for step in steps)}
    for name in steps[0].broken:
        columns[f"{name}_falls_at"] = torch.stack([~s.broken[name] for s in steps]).sum(0).tolist()
    for position, indicator in enumerate(Indicator):
        columns[f"{indicator}_fired"] = [int(step.fired[:, position].sum()) for step in steps]
        columns[f"{indicator}_unresolved"] = [
            step.unresolved[:, position].nonzero()[:, 0].tolist() for step in steps
        ]
    return columns
