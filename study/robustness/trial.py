"""One training and the attacks on it, as a plain function of data, design, width and seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from study.records.rows import EpochMetrics, Result, Status, by_epoch, picked
from study.robustness.attacks.security import Position, Step, security_curve
from study.robustness.attacks.threat import Ball
from study.robustness.design import Design
from study.robustness.examples import ImageExamples, resized, unit_range
from study.robustness.networks import build_network
from study.robustness.terms import AttackName, Indicator
from study.training.examples import BlockArray
from study.training.host import Host
from study.training.optimizers import Optimizer
from study.training.snapshots import State
from study.training.training import Performance, Recipe, Training, measure, predict
from study.training.transfers import to_device, to_host, wait_for
from study.training.weights import count_parameters, stored_weights

_SHOWN_IMAGES = 12
_EVALUATION_BATCH = 250


@dataclass(frozen=True)
class Dataset:
    """Images are shaped (count, channels, height, width): bytes, or float32 in [0, 1]."""

    train_images: BlockArray
    train_labels: NDArray[np.int64]
    test_images: BlockArray
    test_labels: NDArray[np.int64]
    classes: int


def train(
    data: Dataset, design: Design, width: int, seed: int, attacks: Sequence[AttackName], host: Host
) -> Result:
    """The host is told of each `epoch`, and then of each `budget`, counted from 0."""
    device = host.device
    recipe = Recipe(Optimizer.ADAM, design.learning_rate, design.batch_size, design.epochs)
    train_rows, test_rows = np.arange(design.train_images), np.arange(design.test_images)
    images = resized(unit_range(to_device(data.test_images.take(test_rows), device)), design.crop)
    test = ImageExamples(BlockArray([to_host(images).numpy()]), data.test_labels, device, None)
    augmented, plain = (
        ImageExamples(data.train_images, data.train_labels, device, design.crop, each)
        for each in (True, False)
    )
    build = partial(build_network, design.network, width, tuple(images.shape[1:]), data.classes)
    with Training(build, augmented, len(train_rows), recipe, seed, host) as training:
        network, epochs, position = training.network, list[EpochMetrics](), Position()
        if earlier := host.snapshots.take_earlier():
            training.load_state_dict(earlier["training"])
            epochs, position = earlier["epochs"], Position.from_state(earlier["position"], device)
            for epoch in epochs:
                host.on_epoch(epoch)

        def state() -> State:
            parts = {"training": training.state_dict(), "position": position.state_dict()}
            return {"epochs": epochs, **parts}

        for running in training.epochs():
            tested = measure(network, test, test_rows, _EVALUATION_BATCH)
            errors = _errors("train", running) | _errors("test", tested)
            epochs.append({"epoch": len(epochs) + 1, **errors})
            host.on_epoch(epochs[-1])
            host.snapshots.offer(state)
        training.release()
        trained = measure(network, plain, train_rows, _EVALUATION_BATCH)
        status = _status(trained.loss, predict(network, test, test_rows, _EVALUATION_BATCH))
        row: dict[str, Any] = {"params": count_parameters(network), "status": status.value}
        row |= _errors("train", trained) | picked(epochs[-1], "test_loss", "test_error")
        curves: dict[str, Any] = {"epochs": by_epoch(epochs)}
        if status is Status.OK:
            labels = torch.tensor(data.test_labels, device=device)
            balls = [Ball(design.norm, radius) for radius in design.budgets]
            network.requires_grad_(False)
            # The attacks read values back at every step, which would hold the other trainings up.
            network.register_forward_hook(lambda *_: wait_for(device))
            curve = security_curve(
                network,
                images,
                labels,
                balls,
                attacks,
                seed % 2**32,
                position=position,
                on_batch=partial(host.snapshots.offer, state),
            )
            for budget, step in enumerate(curve):
                errors = {str(name): float(m.float().mean()) for name, m in step.broken.items()}
                host.on_epoch({"budget": budget, **errors})
            row |= _attack_columns(position.steps)
            curves["samples"] = _samples(network, images, labels, position.steps[-1].examples)
    row |= training.columns | host.provenance()
    return Result(row, curves, stored_weights(network) if status is Status.OK else {})


def _errors(prefix: str, performance: Performance) -> dict[str, float]:
    return {f"{prefix}_loss": performance.loss, f"{prefix}_error": 1 - performance.accuracy}


def _status(loss: float, log_probs: Tensor) -> Status:
    """A network that gives every image one class cannot be fooled, and is not robust for that."""
    if not math.isfinite(loss) or not log_probs.isfinite().all():
        return Status.DIVERGED
    return Status.COLLAPSED if len(log_probs.argmax(dim=1).unique()) == 1 else Status.OK


def _attack_columns(steps: Sequence[Step]) -> dict[str, Any]:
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


@torch.no_grad()
def _samples(
    network: nn.Module, images: Tensor, labels: Tensor, examples: Tensor
) -> dict[str, Any]:
    def as_bytes(values: Tensor) -> Any:
        return (values[:_SHOWN_IMAGES] * 255).round().byte().tolist()

    return {
        "images": as_bytes(images),
        "examples": as_bytes(examples),
        "labels": labels[:_SHOWN_IMAGES].tolist(),
        "predictions": network(examples[:_SHOWN_IMAGES]).argmax(dim=1).tolist(),
    }
