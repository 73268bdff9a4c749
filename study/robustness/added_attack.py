"""Adds AutoAttack to a finished row, on its saved network."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from study.records.rows import Result, picked
from study.robustness.attacking import AttackedNetwork, attack_columns
from study.robustness.attacks.security import Position
from study.robustness.design import Design
from study.robustness.networks import restored_network
from study.robustness.terms import AttackName
from study.robustness.trial import EVALUATION_BATCH, Dataset, attacked_images, take_snapshot
from study.training.host import Host
from study.training.training import measure
from study.training.turns import OwnGenerator

_SAME_LOSS = {"rel_tol": 1e-3, "abs_tol": 1e-6}
"""Another device rounds otherwise."""


def add_autoattack(
    data: Dataset, design: Design, seed: int, earlier: Result, host: Host
) -> Result | None:
    """The row and curves of `train` with both attacks, from its result under PGD alone.

    The attacks share no random numbers and no progress, so PGD's columns stay as they are.
    None if the weights are not those of the row.
    """
    row, device = earlier.row, host.device
    images, test = attacked_images(data, design, device)
    # It also flushes denormals, as they are in a training.
    with OwnGenerator(device, seed).entered():
        shape = tuple(images.shape[1:])
        network = restored_network(
            design.network, row["width"], shape, data.classes, earlier.weights
        )
        if network is None:
            return None
        tested = measure(network.to(device), test, np.arange(len(images)), EVALUATION_BATCH)
        # Files of release 0.1.0 have no checksum.
        if not math.isclose(tested.loss, row["test_loss"], **_SAME_LOSS):
            return None
        saved = take_snapshot(host, "added")
        position = Position.from_state(saved["added"], device) if saved else Position()
        attacked = AttackedNetwork(network, images, data.test_labels, design, seed, host)
        attacked.run(
            [AttackName.AUTOATTACK], position, lambda: {"added": position.state_dict()}, suite=()
        )
        own = attacked.samples(position.steps[-1].examples)
    added = picked(attack_columns(position.steps), "autoattack_falls_at", "rejected")
    added["seconds"] = round(row["seconds"] + host.snapshots.seconds, 3)
    row = {**row, **added, "attacks": tuple(AttackName)}
    samples = _first_examples(row, earlier.curves["samples"], own)
    return Result(row, {**earlier.curves, "samples": samples})


def _first_examples(
    row: Mapping[str, Any], of_pgd: Mapping[str, Any], of_autoattack: Mapping[str, Any]
) -> dict[str, Any]:
    """Per sample, the example that broke it first. At each budget, PGD runs before AutoAttack."""
    is_earlier = np.less(row["autoattack_falls_at"], row["pgd_falls_at"])
    sources = [of_autoattack if each else of_pgd for each in is_earlier[: len(of_pgd["labels"])]]
    return {name: [each[name][at] for at, each in enumerate(sources)] for name in of_pgd}
