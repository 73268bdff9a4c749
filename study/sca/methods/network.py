"""A neural network as an attack method: trained, watched epoch by epoch, and evaluated."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from study.records.rows import Columns, EpochMetrics, Result, Status, by_epoch
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.methods.method import Host, Method
from study.sca.networks.blueprints import trained_blueprint
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import training_cost, training_memory
from study.sca.rows import Kind
from study.training.training import Training
from study.training.weights import count_parameters

GE_EVERY = 5
"""Epochs between two validation GEs; fewer in a short training."""


@dataclass(frozen=True)
class Network(Method):
    """Its row is the last epoch's. An earlier epoch that did better gets a row before it."""

    name = Kind.NETWORK.value
    configuration: Configuration
    seed: int
    """Fixes the initial weights, whatever the size and the regularizer."""
    prune_below: float = -math.inf
    """It is given up if its perceived information after half of its epochs is below this."""

    def cost(self, samples: int, classes: int, size: int) -> float:
        return training_cost(self.configuration, samples, classes, size)

    def memory(self, samples: int, classes: int) -> int:
        return training_memory(self.configuration, samples, classes)

    @property
    def columns(self) -> Columns:
        return self.configuration.hyperparameters

    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        recipe, attack = self.configuration.recipe, data.attack
        evaluator = Evaluator(data, size, host.device, recipe.batch_size)
        build = partial(self.configuration.build, data.samples, data.classes)
        training = Training(build, evaluator.profiling, size, recipe, self.seed, host.graphed)
        network, epochs = training.network, list[EpochMetrics]()
        snapshots, halfway_pi = _Snapshots(network), None
        ge_every = min(GE_EVERY, math.ceil(recipe.epochs / 4))
        with training.generator:
            for number, running in enumerate(training.epochs(), start=1):
                log_probs = evaluator.predict(network, attack.sets.monitored)
                validation = evaluator.performance(log_probs)
                with_ge = number % ge_every == 0 or number == recipe.epochs
                ge = attack.first_set_ge(log_probs, evaluator.log_prior) if with_ge else None
                fits = running.columns("train") | validation.columns("val")
                epochs.append({"epoch": number, **fits, "val_ge": ge})
                host.on_epoch(epochs[-1])
                if number < recipe.epochs and math.isfinite(validation.loss):
                    snapshots.offer(number, fit=-validation.loss, lead=attack.separation(log_probs))
                if number == recipe.epochs // 2:
                    halfway_pi = attack.information(log_probs).bits
                    if halfway_pi < self.prune_below:
                        pruned = {
                            "params": count_parameters(network),
                            "status": Status.PRUNED.value,
                        }
                        results = [Result(pruned)]
                        break
            else:
                training.release()
                results = self._evaluate(evaluator, training, snapshots.states)
        *earlier, last = results
        row = {**last.row, "running_accuracy": running.accuracy, "halfway_pi": halfway_pi}
        last = replace(last, row=row, curves={"epochs": by_epoch(epochs), **last.curves})
        return [replace(r, row={**r.row, "epochs_trained": len(epochs)}) for r in (*earlier, last)]

    def _evaluate(
        self, evaluator: Evaluator, training: Training, states: Mapping[int, Any]
    ) -> list[Result]:
        """The last epoch and, if one of the earlier `states` has more information, that one."""
        network, blueprint = training.network, trained_blueprint(self.configuration)
        last = evaluator.evaluate(network, blueprint, training.trained)

        def information(state: Any = None) -> float:
            if state:
                network.load_state_dict(state)
            attack = evaluator.attack
            return attack.information(evaluator.predict(network, attack.sets.monitored)).bits

        to_beat = max(information(), 0.0)
        earlier = {epoch: information(state) for epoch, state in states.items()}
        if max(earlier.values(), default=0.0) <= to_beat:
            return [last]
        epoch = max(earlier, key=earlier.__getitem__)
        network.load_state_dict(states[epoch])
        best = evaluator.evaluate(network, blueprint, training.trained)
        row = {"method": Kind.BEST_EPOCH.value, "best_epoch": epoch, **best.row}
        return [replace(best, row=row), last]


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
