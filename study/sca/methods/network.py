"""One training, as a plain function of data, configuration, size and seed."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from study.records.rows import EpochMetrics, Method, Result, Status
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.networks.blueprints import trained_blueprint
from study.sca.networks.configuration import Configuration
from study.seeds import stable_seed
from study.training.devices import default_device, isolated, provenance, release_memory
from study.training.training import fit, trained_count
from study.training.weights import count_parameters

GE_EVERY = 5
"""Epochs between two validation GEs; fewer in a short training."""


def train(
    data: Dataset,
    configuration: Configuration,
    size: int,
    seed: int,
    on_epoch: Callable[[EpochMetrics], None] = lambda _: None,
    device: torch.device | None = None,
    prune_below: float = -math.inf,
    graphed: bool = False,
) -> Result:
    """Train on the first `size` profiling traces and attack every set.

    `seed` fixes the initial weights, whatever the size and the regularizer. The training is
    given up if its perceived information after half of its epochs is below `prune_below`.
    The row is the last epoch's. An earlier epoch that did better comes as an extra.
    """
    started = time.perf_counter()
    device = device or default_device()
    recipe, attack = configuration.recipe, data.attack
    with isolated(device, stable_seed("weights", seed)):
        network = configuration.build(data.samples, data.classes).to(device)
        evaluator = Evaluator(data, size, device, recipe.batch_size)
        epochs: list[EpochMetrics] = []
        snapshots, halfway_pi = _Snapshots(network), None
        ge_every = min(GE_EVERY, math.ceil(recipe.epochs / 4))
        order = stable_seed("order", seed)
        fitting = fit(network, evaluator.profiling, size, recipe, order, graphed)
        for number, running in enumerate(fitting, start=1):
            log_probs = evaluator.predict(network, attack.sets.monitored)
            validation = evaluator.performance(log_probs)
            with_ge = number % ge_every == 0 or number == recipe.epochs
            epochs.append(
                {
                    "epoch": number,
                    "train_loss": running.loss,
                    "train_accuracy": running.accuracy,
                    "val_loss": validation.loss,
                    "val_accuracy": validation.accuracy,
                    "val_ge": attack.first_set_ge(log_probs, evaluator.log_prior)
                    if with_ge
                    else None,
                }
            )
            on_epoch(epochs[-1])
            if number < recipe.epochs and math.isfinite(validation.loss):
                snapshots.offer(number, fit=-validation.loss, lead=attack.separation(log_probs))
            if number == recipe.epochs // 2:
                halfway_pi = attack.information(log_probs).bits
                if halfway_pi < prune_below:
                    result = Result(
                        {"params": count_parameters(network), "status": Status.PRUNED.value}
                    )
                    break
        else:
            result = _examine(evaluator, network, snapshots, configuration, size)
    ending = {"epochs_trained": len(epochs), **provenance(device, started)}
    row = {**result.row, "running_accuracy": epochs[-1]["train_accuracy"], "halfway_pi": halfway_pi}
    by_epoch = {name: [epoch[name] for epoch in epochs] for name in epochs[0]}
    return replace(
        result,
        row=row | ending,
        curves={"epochs": by_epoch, **result.curves},
        extras=[replace(extra, row={**extra.row, **ending}) for extra in result.extras],
    )


class _Snapshots:
    """The network's state at the best epoch by each of a few cheap measures."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._best: dict[str, tuple[float, int, Any]] = {}

    def offer(self, epoch: int, **measures: float) -> None:
        state = None
        for name, value in measures.items():
            if name not in self._best or value > self._best[name][0]:
                state = state or copy.deepcopy(self._network.state_dict())
                self._best[name] = value, epoch, state

    @property
    def states(self) -> dict[int, Any]:
        return {epoch: state for _, epoch, state in self._best.values()}


def _examine(
    evaluator: Evaluator,
    network: nn.Module,
    snapshots: _Snapshots,
    configuration: Configuration,
    size: int,
) -> Result:
    blueprint, trained = trained_blueprint(configuration), trained_count(size, configuration.recipe)
    network.zero_grad()
    release_memory()
    last = evaluator.evaluate(network, blueprint, trained)

    def information(state: Any = None) -> float:
        if state:
            network.load_state_dict(state)
        attack = evaluator.attack
        return attack.information(evaluator.predict(network, attack.sets.monitored)).bits

    to_beat, states = max(information(), 0.0), snapshots.states
    earlier = {epoch: information(state) for epoch, state in states.items()}
    if max(earlier.values(), default=0.0) <= to_beat:
        return last
    epoch = max(earlier, key=earlier.__getitem__)
    network.load_state_dict(states[epoch])
    best = evaluator.evaluate(network, blueprint, trained)
    row = {"method": Method.BEST_EPOCH.value, "best_epoch": epoch, **best.row}
    return replace(last, extras=[replace(best, row=row)])
