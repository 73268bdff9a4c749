"""A training, on a CPU or CUDA alike. It reads from the device per epoch, never per step."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from study.seeds import stable_seed
from study.training.devices import allowing_tf32, is_out_of_memory, release_memory, without_cudnn
from study.training.examples import Examples, Indices, batch_sizes
from study.training.graphs import BatchStep, ReplayedSteps
from study.training.host import Host
from study.training.optimizers import WEIGHT_DECAY, Optimizer, Stepper, make_optimizer
from study.training.regularizers import Regularizer
from study.training.schedules import Rates, Schedule
from study.training.snapshots import UnfitSnapshotError
from study.training.transfers import to_host, wait_for
from study.training.turns import OwnGenerator


@dataclass(frozen=True)
class Recipe:
    """How a network is trained."""

    optimizer: Optimizer
    learning_rate: float
    """The peak of the schedule."""
    batch_size: int
    epochs: int
    regularizer: Regularizer = field(default_factory=Regularizer)
    schedule: Schedule = Schedule.CONSTANT
    weight_decay: float = WEIGHT_DECAY
    """AdamW's."""

    def rates(self, epochs_done: int, count: int) -> Rates:
        """One per step of the next epoch on `count` examples. So a snapshot need not hold any."""
        steps = len(batch_sizes(count, self.batch_size))
        progress = (epochs_done + np.arange(steps) / steps) / self.epochs
        return self.learning_rate * self.schedule.shares(progress)


@dataclass(frozen=True)
class Performance:
    loss: float
    """Mean cross-entropy, without any penalty."""
    accuracy: float

    def columns(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}_loss": self.loss, f"{prefix}_accuracy": self.accuracy}


class Training:
    """A network that is being fitted to the first `count` examples, an epoch per `step`.

    `seed` fixes the initial weights, the order of the examples and every other random number, and
    no other work in the process changes them. That also holds for whatever else is done inside
    `with training`, which ends in `release`.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        examples: Examples,
        count: int,
        recipe: Recipe,
        seed: int,
        host: Host | None = None,
    ) -> None:
        host = host or Host()
        self._examples, self._count, self._recipe = examples, count, recipe
        self.trained = count - math.ceil(count * recipe.regularizer.held_out_share)
        """How many of the examples are trained on; the last ones may be held out."""
        self._generator = OwnGenerator(examples.device, stable_seed("weights", seed))
        with self._generator.entered():
            self.network = build().to(examples.device)
        parameters = list(self.network.parameters())
        optimizer = make_optimizer(
            recipe.optimizer, parameters, recipe.learning_rate, recipe.weight_decay
        )
        self._parts: dict[str, Any] = {
            "network": self.network,
            "optimizer": optimizer,
            "generator": self._generator,
        }
        self._tally = _Tally(examples.device)
        self._fit = _batch_step(self.network, optimizer, recipe.regularizer, self._tally)
        if host.uses_tf32:
            self._fit = allowing_tf32(True)(self._fit)
        if any(isinstance(each, nn.RNNBase) and each.dropout for each in self.network.modules()):
            self._fit = without_cudnn()(self._fit)
        self._replayed = None
        if host.replays:
            self._replayed = ReplayedSteps(self._fit, examples, recipe.batch_size)
        self._shuffler, self._state = np.random.default_rng(stable_seed("order", seed)), _State()

    def __enter__(self) -> Self:
        self._generator.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._generator.__exit__()
        self.release()

    @property
    def replay_fault(self) -> str:
        """Why its step could not be captured, if that was tried."""
        return self._replayed.fault if self._replayed else ""

    @property
    def columns(self) -> dict[str, bool]:
        """What a row says of how it was trained."""
        if self._examples.device.type == "cpu" and not self._replayed:
            return {}
        return {"cuda_graph": self._state.was_replayed}

    def epochs(self) -> Iterator[Performance]:
        """Steps to the end. Then the network is at the epoch that the regularizer keeps."""
        while not self._state.is_over:
            yield self.step()
        if self._state.best_weights:
            self.network.load_state_dict(self._state.best_weights)

    def step(self) -> Performance:
        """One epoch, and its running performance."""
        state, recipe = self._state, self._recipe
        # Shuffled before the held-out rows are removed, so that every variant sees one order.
        order = self._shuffler.permutation(self._count)
        if recipe.schedule is not Schedule.CONSTANT:
            self._parts["optimizer"].follow(recipe.rates(state.epoch, self.trained))
        state.epoch += 1
        with self._generator.entered():
            self.network.train()
            rows = order[order < self.trained]
            if self._replayed:
                rows = self._replayed.fit(rows)
                state.was_replayed |= self._replayed.is_captured
            for batch in self._examples.batches(rows, recipe.batch_size):
                self._fit(*batch)
            running = self._tally.collect(self.trained)
            stops = not math.isfinite(running.loss) or self._stops_early()
        state.is_over = stops or state.epoch == recipe.epochs
        return running

    def release(self) -> None:
        """Frees the graph, the gradients and the optimiser's state. No step can follow."""
        if self._parts.pop("optimizer", None) is None:
            return
        if self._replayed:
            self._replayed.close()
        self.network.zero_grad()
        del self._fit
        release_memory()

    def state_dict(self) -> dict[str, Any]:
        """All that an equal training needs to go on from here. The next step changes it."""
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return parts | {"order": self._shuffler.bit_generator.state, "state": vars(self._state)}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Before the first step."""
        try:
            for name in self._parts.keys() & saved.keys():
                self._parts[name].load_state_dict(saved[name])
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            # A user's network may add or resize buffers as it runs.
            raise UnfitSnapshotError from error
        self._shuffler.bit_generator.state, self._state = saved["order"], _State(**saved["state"])

    def _stops_early(self) -> bool:
        state, held_out = self._state, np.arange(self.trained, self._count)
        if not len(held_out):
            return False
        loss = measure(self.network, self._examples, held_out, self._recipe.batch_size).loss
        if loss < min(state.held_out_losses, default=math.inf):
            state.best_weights = copy.deepcopy(self.network.state_dict())
        state.held_out_losses.append(loss)
        return self._recipe.regularizer.should_stop(state.held_out_losses)


@dataclass
class _State:
    epoch: int = 0
    is_over: bool = False
    was_replayed: bool = False
    held_out_losses: list[float] = field(default_factory=list)
    best_weights: Mapping[str, Tensor] | None = None


@torch.no_grad()
def predict(network: nn.Module, examples: Examples, rows: Indices, batch_size: int) -> Tensor:
    """Log-probabilities shaped (rows, classes), in evaluation mode, on the CPU."""
    network.eval()
    outputs, start = None, 0
    for inputs, _ in examples.batches(rows, batch_size):
        log_probs = _log_probs(network, inputs)
        if outputs is None:
            outputs = log_probs.new_empty((len(rows), log_probs.shape[1]))
        outputs[start : start + len(inputs)] = log_probs
        start += len(inputs)
    return torch.empty(0) if outputs is None else to_host(outputs)


@torch.no_grad()
def measure(network: nn.Module, examples: Examples, rows: Indices, batch_size: int) -> Performance:
    """Loss and accuracy in evaluation mode."""
    network.eval()
    tally = _Tally(examples.device)
    for inputs, labels in examples.batches(rows, batch_size):
        log_probs = _log_probs(network, inputs)
        tally.add(functional.nll_loss(log_probs, labels), log_probs, labels)
    return tally.collect(len(rows))


def _batch_step(
    network: nn.Module, optimizer: Stepper, regularizer: Regularizer, tally: "_Tally"
) -> BatchStep:
    def step(inputs: Tensor, labels: Tensor) -> None:
        log_probs = _log_probs(network, regularizer.perturb(inputs))
        loss = functional.nll_loss(log_probs, labels)
        optimizer.zero_grad()
        regularizer.objective(loss, log_probs, labels, network).backward()
        optimizer.step()
        tally.add(loss.detach(), log_probs.detach(), labels)

    return step


def _log_probs(network: nn.Module, inputs: Tensor) -> Tensor:
    return functional.log_softmax(network(inputs), dim=1, dtype=torch.float32)


class _Tally:
    """Sums that stay on the device until they are read."""

    def __init__(self, device: torch.device) -> None:
        self._loss = torch.zeros((), dtype=torch.float64, device=device)
        self._correct = torch.zeros((), dtype=torch.int64, device=device)

    def add(self, mean_loss: Tensor, log_probs: Tensor, labels: Tensor) -> None:
        self._loss.add_(mean_loss, alpha=len(labels))
        # torch's argmax is not vectorised on a CPU.
        guesses = (log_probs.numpy() if log_probs.is_cpu else log_probs).argmax(1)
        self._correct.add_((torch.as_tensor(guesses) == labels).sum())

    def collect(self, count: int) -> Performance:
        """Of the `count` examples since the last time. Zeroes in place, for a CUDA graph."""
        wait_for(self._loss.device)
        performance = Performance(self._loss.item() / count, self._correct.item() / count)
        self._loss.zero_()
        self._correct.zero_()
        return performance
