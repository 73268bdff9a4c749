"""One training and the attacks on it, as a plain function of data, design, width and seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from study.records.rows import EpochMetrics, Result, Status, by_epoch, picked
from study.robustness.attacking import AttackedNetwork, attack_columns
from study.robustness.attacks.security import Position
from study.robustness.design import Design
from study.robustness.examples import ImageExamples, resized, unit_range
from study.robustness.networks import build_network
from study.robustness.terms import AttackName
from study.training.examples import BlockArray
from study.training.host import Host
from study.training.optimizers import Optimizer
from study.training.snapshots import State, UnfitSnapshotError
from study.training.training import Performance, Recipe, Training, measure, predict
from study.training.transfers import to_device, to_host
from study.training.weights import count_parameters, stored_weights

EVALUATION_BATCH = 250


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
    images, test = attacked_images(data, design, device)
    augmented, plain = (
        ImageExamples(data.train_images, data.train_labels, device, design.crop, each)
        for each in (True, False)
    )
    build = partial(build_network, design.network, width, tuple(images.shape[1:]), data.classes)
    with Training(build, augmented, len(train_rows), recipe, seed, host) as training:
        network, epochs, position = training.network, list[EpochMetrics](), Position()
        if earlier := take_snapshot(host, "training"):
            training.load_state_dict(earlier["training"])
            epochs, position = earlier["epochs"], Position.from_state(earlier["position"], device)
            for epoch in epochs:
                host.on_epoch(epoch)

        def state() -> State:
            parts = {"training": training.state_dict(), "position": position.state_dict()}
            return {"epochs": epochs, **parts}

        for running in training.epochs():
            tested = measure(network, test, test_rows, EVALUATION_BATCH)
            errors = _errors("train", running) | _errors("test", tested)
            epochs.append({"epoch": len(epochs) + 1, **errors})
            host.on_epoch(epochs[-1])
            host.snapshots.offer(state)
        training.release()
        trained = measure(network, plain, train_rows, EVALUATION_BATCH)
        status = _status(trained.loss, predict(network, test, test_rows, EVALUATION_BATCH))
        row: dict[str, Any] = {"params": count_parameters(network), "status": status.value}
        row |= _errors("train", trained) | picked(epochs[-1], "test_loss", "test_error")
        curves: dict[str, Any] = {"epochs": by_epoch(epochs)}
        if status is Status.OK:
            attacked = AttackedNetwork(network, images, data.test_labels, design, seed, host)
            attacked.run(attacks, position, state)
            row |= attack_columns(position.steps)
            curves["samples"] = attacked.samples(position.steps[-1].examples)
        else:
            row["attacks"] = ()
    row |= {"saved": status is not Status.DIVERGED} | training.columns | host.provenance()
    return Result(row, curves, stored_weights(network) if row["saved"] else {})


def attacked_images(
    data: Dataset, design: Design, device: torch.device
) -> tuple[Tensor, ImageExamples]:
    """The test images as the network takes them: whole, and in batches."""
    stored = to_device(data.test_images.take(np.arange(design.test_images)), device)
    images = resized(unit_range(stored), design.crop)
    return images, ImageExamples(
        BlockArray([to_host(images).numpy()]), data.test_labels, device, None
    )


def take_snapshot(host: Host, part: str) -> State | None:
    """One that lacks `part` is of the other kind of job: the weights were lost or found since."""
    earlier = host.snapshots.take_earlier()
    if earlier and part not in earlier:
        raise UnfitSnapshotError
    return earlier


def _errors(prefix: str, performance: Performance) -> dict[str, float]:
    return {f"{prefix}_loss": performance.loss, f"{prefix}_error": 1 - performance.accuracy}


def _status(loss: float, log_probs: Tensor) -> Status:
    """A network that gives every image one class cannot be fooled, and is not robust for that."""
    if not math.isfinite(loss) or not log_probs.isfinite().all():
        return Status.DIVERGED
    return Status.COLLAPSED if len(log_probs.argmax(dim=1).unique()) == 1 else Status.OK
