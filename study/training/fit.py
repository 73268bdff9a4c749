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
from study.training.recipe import Recipe


@dataclass(frozen=True)
class Performance:
    loss: float
    """Mean cross-entropy, without any penalty."""
    accuracy: float


def fit(
    network: nn.Module, examples: Examples, count: int, recipe: Recipe, order_seed: int
) -> Iterator[Performance]:
    """Train on the first `count` examples, yielding each epoch's running performance.

    It ends early on a non-finite loss, or when the regularizer says so.
    """
    optimizer = recipe.make_optimizer(network)
    shuffler = np.random.default_rng(order_seed)
    trained = trained_count(count, recipe)
    held_out_losses: list[float] = []
    best_state = None
    for _ in range(recipe.epochs):
        # Shuffled before the held-out rows are removed, so that every variant sees one order.
        order = shuffler.permutation(count)
        epoch = _train_epoch(network, examples, order[order < trained], recipe, optimizer)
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
    batches = examples.batches(rows, batch_size)
    return torch.cat([_log_probs(network, inputs) for inputs, _ in batches]).cpu()


@torch.no_grad()
def measure(network: nn.Module, examples: Examples, rows: Indices, batch_size: int) -> Performance:
    """Loss and accuracy in evaluation mode."""
    network.eval()
    tally = _Tally(examples.device)
    for inputs, labels in examples.batches(rows, batch_size):
        log_probs = _log_probs(network, inputs)
        tally.add(functional.nll_loss(log_probs, labels), log_probs, labels)
    return tally.performance()


def _train_epoch(
    network: nn.Module,
    examples: Examples,
    order: Indices,
    recipe: Recipe,
    optimizer: torch.optim.Optimizer,
) -> Performance:
    network.train()
    regularizer = recipe.regularizer
    tally = _Tally(examples.device)
    for inputs, labels in examples.batches(order, recipe.batch_size):
        log_probs = _log_probs(network, regularizer.perturb(inputs))
        loss = functional.nll_loss(log_probs, labels)
        optimizer.zero_grad()
        regularizer.objective(loss, log_probs, labels, network).backward()
        optimizer.step()
        tally.add(loss.detach(), log_probs.detach(), labels)
    return tally.performance()


def _log_probs(network: nn.Module, inputs: Tensor) -> Tensor:
    return functional.log_softmax(network(inputs), dim=1, dtype=torch.float32)


class _Tally:
    """Sums that stay on the device until they are read."""

    def __init__(self, device: torch.device) -> None:
        self._loss = torch.zeros((), dtype=torch.float64, device=device)
        self._correct = torch.zeros((), dtype=torch.int64, device=device)
        self._count = 0

    def add(self, mean_loss: Tensor, log_probs: Tensor, labels: Tensor) -> None:
        self._loss.add_(mean_loss, alpha=len(labels))
        self._correct.add_((log_probs.argmax(dim=1) == labels).sum())
        self._count += len(labels)

    def performance(self) -> Performance:
        return Performance(self._loss.item() / self._count, self._correct.item() / self._count)
