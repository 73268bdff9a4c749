"""One training, as a plain function of data, configuration, size and seed."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from study.records.rows import Result, Status
from study.sca.aes import Bytes
from study.sca.configuration import Configuration
from study.sca.evaluation import Attack, LogProbs, class_log_prior, output_status
from study.seeds import stable_seed
from study.training.devices import default_device, isolated, provenance
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.fit import Performance, fit, measure, predict, trained_count
from study.training.weights import count_parameters, stored_weights

EpochMetrics = Mapping[str, float | None]

_GE_EVERY = 5
"""Epochs between two validation GEs; fewer in a short training."""


@dataclass(frozen=True)
class Dataset:
    """Labelled traces for one target. Profiling sets are the first rows of `profiling`."""

    profiling: BlockArray
    profiling_labels: Bytes
    classes: int
    attack_inputs: BlockArray
    attack: Attack
    second_device: bool = False
    """Its gain and offset differ, so its traces are scaled by their own selection sets."""
    _scalers: dict[int, Scaler] = field(default_factory=dict, init=False, repr=False)

    @property
    def samples(self) -> int:
        return self.profiling.row_shape[0]

    def scaler(self, size: int) -> Scaler:
        if size not in self._scalers:
            self._scalers[size] = Scaler.fit(self.profiling, size)
        return self._scalers[size]

    def attack_scaler(self, size: int) -> Scaler:
        return self._second_device_scaler if self.second_device else self.scaler(size)

    @cached_property
    def _second_device_scaler(self) -> Scaler:
        return Scaler.fit(self.attack_inputs, self.attack.sets.selection_rows.stop)


def train(
    data: Dataset,
    configuration: Configuration,
    size: int,
    seed: int,
    on_epoch: Callable[[EpochMetrics], None] = lambda _: None,
    device: torch.device | None = None,
    prune_below: float = -math.inf,
) -> Result:
    """Train on the first `size` profiling traces and attack every set.

    `seed` fixes the initial weights, whatever the size and the regularizer. The training is
    given up if its perceived information after half of its epochs is below `prune_below`.
    """
    started = time.perf_counter()
    device = device or default_device()
    recipe = configuration.recipe
    with isolated(device, stable_seed("weights", seed)):
        network = configuration.build(data.samples, data.classes)
        trial = _Trial(data, network.to(device), size, recipe.batch_size, device)
        epochs: list[EpochMetrics] = []
        halfway_pi = None
        columns: dict[str, Any]
        attack_curve: dict[str, list[float]]
        ge_every = min(_GE_EVERY, math.ceil(recipe.epochs / 4))
        fitting = fit(network, trial.profiling, size, recipe, stable_seed("order", seed))
        for number, running in enumerate(fitting, start=1):
            with_ge = number % ge_every == 0 or number == recipe.epochs
            epochs.append(trial.validate(number, running, with_ge))
            on_epoch(epochs[-1])
            if number == recipe.epochs // 2:
                halfway_pi = trial.information()
                if halfway_pi < prune_below:
                    columns, attack_curve = {"status": Status.PRUNED.value}, {}
                    break
        else:
            columns, attack_curve = trial.evaluate(trained_count(size, recipe))
    row = {
        "params": count_parameters(network),
        **columns,
        "running_accuracy": epochs[-1]["train_accuracy"],
        "halfway_pi": halfway_pi,
        "epochs_trained": len(epochs),
        **provenance(device, started),
    }
    epoch_curves = {name: [epoch[name] for epoch in epochs] for name in epochs[0]}
    curves = {"epochs": epoch_curves, "attack": attack_curve}
    return Result(row, curves, trial.weights() if row["status"] == Status.OK else {})


class _Trial:
    """A network together with the data of one profiling size."""

    def __init__(
        self, data: Dataset, network: nn.Module, size: int, batch_size: int, device: torch.device
    ) -> None:
        self._network, self._batch_size, self._attack = network, batch_size, data.attack
        self._labels = data.profiling_labels[:size]
        self._scaler = data.scaler(size)
        self._log_prior = class_log_prior(self._labels, data.classes)
        self.profiling = ScaledExamples(data.profiling, self._labels, self._scaler, device)
        self._attacked = ScaledExamples(
            data.attack_inputs, data.attack.labels, data.attack_scaler(size), device
        )

    def validate(self, epoch: int, running: Performance, with_ge: bool) -> EpochMetrics:
        log_probs = self._predict(self._attack.sets.monitored)
        validation = self._performance(log_probs)
        return {
            "epoch": epoch,
            "train_loss": running.loss,
            "train_accuracy": running.accuracy,
            "val_loss": validation.loss,
            "val_accuracy": validation.accuracy,
            "val_ge": self._attack.first_set_ge(log_probs, self._log_prior) if with_ge else None,
        }

    def information(self) -> float:
        return self._attack.information(self._predict(self._attack.sets.monitored))

    def evaluate(self, trained: int) -> tuple[dict[str, Any], dict[str, list[float]]]:
        training = measure(self._network, self.profiling, np.arange(trained), self._batch_size)
        log_probs = self._predict(self._attack.sets.total)
        if not math.isfinite(training.loss):
            log_probs.fill(math.nan)
        status = output_status(log_probs)
        selection = self._attack.sets.selection_rows
        validation = self._performance(log_probs[selection])
        evaluation = self._attack.evaluate(log_probs, self._log_prior)
        columns = {
            "status": status.value,
            "train_accuracy": training.accuracy,
            "val_accuracy": validation.accuracy,
            "train_loss": training.loss,
            "val_loss": validation.loss,
            "val_pi": self._attack.information(log_probs[selection]),
            "majority_rate": int(np.bincount(self._labels).max()) / len(self._labels),
            **evaluation.columns,
        }
        return columns, evaluation.curve

    def weights(self) -> dict[str, Any]:
        return {
            **stored_weights(self._network),
            **{f"scaler.{name}": values for name, values in vars(self._scaler).items()},
            "log_prior": self._log_prior,
        }

    def _predict(self, count: int) -> LogProbs:
        return predict(self._network, self._attacked, np.arange(count), self._batch_size).numpy()

    def _performance(self, log_probs: LogProbs) -> Performance:
        labels = self._attack.labels[: len(log_probs)]
        loss = -log_probs[np.arange(len(labels)), labels].mean(dtype=np.float64)
        return Performance(float(loss), float((log_probs.argmax(axis=1) == labels).mean()))
