"""A training, on a CPU or CUDA alike. It waits for the device once per epoch, never per step."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from study.seeds import stable_seed
from study.training.devices import OwnGenerator, release_memory
from study.training.examples import Examples, Indices
from study.training.graphs import BatchStep, GraphedStep
from study.training.optimizers import Optimizer, Stepper, make_optimizer
from study.training.regularizers import Regularizer


@dataclass(frozen=True)
class Recipe:
    """How a network is trained."""

    optimizer: Optimizer
    learning_rate: float
    batch_size: int
    epochs: int
    regularizer: Regularizer = field(default_factory=Regularizer)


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
    no other work in the process changes them. `graphed` replays each batch as a CUDA graph.
    """

    def __init__(
        self,
        build: Callable[[], nn.Module],
        examples: Examples,
        count: int,
        recipe: Recipe,
        seed: int,
        graphed: bool = False,
    ) -> None:
        self._examples, self._count, self._recipe = examples, count, recipe
        self.trained = count - math.ceil(count * recipe.regularizer.held_out_share)
        """How many of the examples are trained on; the last ones may be held out."""
        self.generator = OwnGenerator(examples.device, stable_seed("weights", seed))
        with self.generator:
            self.network = build().to(examples.device)
        graphed = graphed and examples.device.type == "cuda"
        parameters = list(self.network.parameters())
        self._optimizer = make_optimizer(
            recipe.optimizer, parameters, recipe.learning_rate, graphed
        )
        self._tally = _Tally(examples.device)
        self._fit = _batch_step(self.network, self._optimizer, recipe.regularizer, self._tally)
        if graphed:
            self._fit = GraphedStep(self._fit, recipe.batch_size)
        self._state = _State(np.random.default_rng(stable_seed("order", seed)))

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
        order = state.shuffler.permutation(self._count)
        state.epoch += 1
        with self.generator:
            self.network.train()
            for batch in self._examples.batches(order[order < self.trained], recipe.batch_size):
                self._fit(*batch)
            running = self._tally.collect(self.trained)
            stops = not math.isfinite(running.loss) or self._stops_early()
        state.is_over = stops or state.epoch == recipe.epochs
        return running

    def release(self) -> None:
        """Frees the gradients and the optimiser's state. No step can follow."""
        self.network.zero_grad()
        del self._optimizer, self._fit
        release_memory()

    def save(self) -> dict[str, Any]:
        """All that an equal training needs to go on from here. Later steps leave it alone."""
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return copy.deepcopy(parts | {"state": vars(self._state)})

    def restore(self, saved: Mapping[str, Any]) -> None:
        saved = copy.deepcopy(saved)
        for name, part in self._parts.items():
            part.load_state_dict(saved[name])
        self._state = _State(**saved["state"])

    @property
    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self._optimizer, "generator": self.generator}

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
    shuffler: np.random.Generator
    epoch: int = 0
    is_over: bool = False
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
    return torch.empty(0) if outputs is None else outputs.cpu()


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
        performance = Performance(self._loss.item() / count, self._correct.item() / count)
        self._loss.zero_()
        self._correct.zero_()
        return performance
