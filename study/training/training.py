"""The fit loop, for CPU and CUDA alike. It waits for the device once per epoch, never per step."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from study.training.examples import Examples, Indices
from study.training.graphs import GraphedStep, Step
from study.training.optimizers import make_optimizer
from study.training.recipe import Recipe


@dataclass(frozen=True)
class Performance:
    loss: float
    """Mean cross-entropy, without any penalty."""
    accuracy: float


def fit(
    network: nn.Module,
    examples: Examples,
    count: int,
    recipe: Recipe,
    order_seed: int,
    graphed: bool = False,
) -> Iterator[Performance]:
    """Train on the first `count` examples, yielding each epoch's running performance.

    It ends early on a non-finite loss, or when the regularizer says so. `graphed` replays the step
    as a CUDA graph, on a GPU.
    """
    tally = _Tally(examples.device)
    step = _make_step(network, recipe, tally, graphed and examples.device.type == "cuda")
    shuffler = np.random.default_rng(order_seed)
    trained = trained_count(count, recipe)
    held_out_losses: list[float] = []
    best_state = None
    for _ in range(recipe.epochs):
        # Shuffled before the held-out rows are removed, so that every variant sees one order.
        order = shuffler.permutation(count)
        network.train()
        for inputs, labels in examples.batches(order[order < trained], recipe.batch_size):
            step(inputs, labels)
        epoch = tally.collect(trained)
        yield epoch
        if not math.isfinite(epoch.loss):
            break
        if trained < count:
            loss = measure(network, examples, np.arange(trained, count), recipe.batch_size).loss
            if loss < min(held_out_losses, default=math.inf):
                best_state = copy.deepcopy(network.state_dict())
            held_out_losses.append(loss)
            if recipe.regularizer.should_stop(held_out_losses):
                break
    if best_state is not None:
        network.load_state_dict(best_state)


def trained_count(count: int, recipe: Recipe) -> int:
    """How many of `count` examples are trained on; the last ones may be held out."""
    return count - math.ceil(count * recipe.regularizer.held_out_share)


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


def _make_step(network: nn.Module, recipe: Recipe, tally: "_Tally", graphed: bool) -> Step:
    regularizer, parameters = recipe.regularizer, list(network.parameters())
    optimizer = make_optimizer(recipe.optimizer, parameters, recipe.learning_rate, graphed)

    def step(inputs: Tensor, labels: Tensor) -> None:
        log_probs = _log_probs(network, regularizer.perturb(inputs))
        loss = functional.nll_loss(log_probs, labels)
        optimizer.zero_grad()
        regularizer.objective(loss, log_probs, labels, network).backward()
        optimizer.step()
        tally.add(loss.detach(), log_probs.detach(), labels)

    return GraphedStep(step, recipe.batch_size) if graphed else step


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
        guesses = (
            torch.from_numpy(log_probs.numpy().argmax(1))
            if log_probs.is_cpu
            else log_probs.argmax(1)
        )
        self._correct.add_((guesses == labels).sum())

    def collect(self, count: int) -> Performance:
        """Of the `count` examples since the last time. Zeroes in place, for a CUDA graph."""
        performance = Performance(self._loss.item() / count, self._correct.item() / count)
        self._loss.zero_()
        self._correct.zero_()
        return performance
