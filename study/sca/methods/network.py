"""A neural network as an attack method: trained, watched epoch by epoch, and evaluated."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import nn

from study.records.rows import Columns, EpochMetrics, Result, Status, by_epoch
from study.sca.methods.dataset import Dataset
from study.sca.methods.evaluator import Evaluator
from study.sca.methods.method import Method
from study.sca.networks.blueprints import trained_blueprint
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import training_cost, training_memory
from study.sca.rows import Kind
from study.training.convergence import late_fall
from study.training.host import Host
from study.training.training import Performance, Training
from study.training.turns import aside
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
        recipe = self.configuration.recipe
        evaluator = Evaluator(data, size, host.device, recipe.batch_size, own_prior=data.own_priors)
        build = partial(self.configuration.build, data.samples, data.classes, data.scaler(size))
        with Training(build, evaluator.profiling, size, recipe, self.seed, host) as training:
            history = _History()
            if earlier := host.snapshots.take_earlier():
                training.load_state_dict(earlier["training"])
                history = _History(**earlier["history"])
                for epoch in history.epochs:
                    host.on_epoch(epoch)
            for running in training.epochs():
                history.add(running, training.network, evaluator, recipe.epochs)
                host.on_epoch(history.epochs[-1])
                is_halfway = len(history.epochs) == recipe.epochs // 2
                if is_halfway and (history.halfway_pi or 0.0) < self.prune_below:
                    params = count_parameters(training.network)
                    results = [Result({"params": params, "status": Status.PRUNED.value})]
                    break
                host.snapshots.offer(
                    lambda: {"training": training.state_dict(), "history": vars(history)}
                )
            else:
                training.release()
                results = self._evaluate(evaluator, training, history.best_states)
        (*best, last), epochs = results, history.epochs
        row = {"running_accuracy": epochs[-1]["train_accuracy"], "halfway_pi": history.halfway_pi}
        row["late_loss_fall"] = late_fall([each["train_loss"] or 0.0 for each in epochs])
        curves = {"epochs": by_epoch(epochs), **last.curves}
        last = replace(last, row={**last.row, **row}, curves=curves)
        shared = {"epochs_trained": len(epochs), **training.columns}
        return [replace(each, row={**each.row, **shared}) for each in (*best, last)]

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
            log_probs = evaluator.predict(network, attack.sets.monitored)
            with aside():
                return attack.information(log_probs).bits

        to_beat = max(information(), 0.0)
        earlier = {epoch: information(state) for epoch, state in states.items()}
        if max(earlier.values(), default=0.0) <= to_beat:
            return [last]
        epoch = max(earlier, key=earlier.__getitem__)
        network.load_state_dict(states[epoch])
        best = evaluator.evaluate(network, blueprint, training.trained)
        row = {"method": Kind.BEST_EPOCH.value, "best_epoch": epoch, **best.row}
        return [replace(best, row=row), last]


@dataclass
class _History:
    """What a training's epochs have shown on the validation traces."""

    epochs: list[EpochMetrics] = field(default_factory=list)
    halfway_pi: float | None = None
    best: dict[str, tuple[float, int]] = field(default_factory=dict)
    """By each of a few cheap measures, its best value and that epoch."""
    best_states: dict[int, Any] = field(default_factory=dict)
    """The network's state at those epochs."""

    def add(
        self, running: Performance, network: nn.Module, evaluator: Evaluator, last: int
    ) -> None:
        """`last` is the number of the final epoch."""
        attack, number, measures = evaluator.attack, len(self.epochs) + 1, {}
        log_probs = evaluator.predict(network, attack.sets.monitored)
        with aside():
            validation = evaluator.performance(log_probs)
            with_ge = number % min(GE_EVERY, math.ceil(last / 4)) == 0 or number == last
            prior = evaluator.monitoring_prior
            ge = attack.first_set_ge(log_probs, prior) if with_ge else None
            if number < last and math.isfinite(validation.loss):
                measures = {"fit": -validation.loss, "lead": attack.separation(log_probs)}
            if number == last // 2:
                self.halfway_pi = attack.information(log_probs).bits
        fits = running.columns("train") | validation.columns("val")
        self.epochs.append({"epoch": number, **fits, "val_ge": ge})
        for name, value in measures.items():
            if name not in self.best or value > self.best[name][0]:
                self.best[name] = value, number
        wanted = dict.fromkeys(epoch for _, epoch in self.best.values())
        if number in wanted:
            self.best_states[number] = copy.deepcopy(network.state_dict())
        self.best_states = {epoch: self.best_states[epoch] for epoch in wanted}
