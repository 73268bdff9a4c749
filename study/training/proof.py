"""A worker proves its card before it takes work. That torch sees a card does not show it works."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from study.training.devices import CPU, CUDA, reproducible
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.host import Host
from study.training.optimizers import Optimizer
from study.training.schedules import Schedule
from study.training.training import Recipe, Training
from study.training.turns import TrainingThreads

_TOLERANCE = 1e-3
"""Of a result's largest value. float32 in another order is a thousand times closer."""
_EXAMPLES, _SAMPLES, _CLASSES = 150, 32, 4


@dataclass(frozen=True)
class Card:
    """One that can train."""

    name: str
    memory: int
    """Its free bytes."""
    replay_fault: str = ""
    """Why it takes plain steps, if it must."""
    device: torch.device = CUDA


Proof = Callable[[], Card]
"""Raises if the card cannot train."""


def prove_card(with_replay: bool = True) -> Card:
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
    name, free = torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0]
    return Card(name, free, prove_device(CUDA, with_replay))


def prove_device(device: torch.device, with_replay: bool = True) -> str:
    """Raises if the device cannot train. Returns what is wrong with replayed steps, if anything."""
    values = torch.from_numpy(np.random.default_rng(0).normal(size=(3, 16, 16, 16))).float()
    operations: dict[str, Callable[[Tensor], Tensor]] = {
        "product": lambda each: each[0].flatten(1) @ each[1].flatten(1).T,
        "convolution": lambda each: functional.conv1d(each[0], each[2, ..., :5]),
    }
    with reproducible():
        for name, operation in operations.items():
            if not _agree(operation(values.to(device)), operation(values)):
                raise RuntimeError(f"its {name} differs from the CPU's")
        inputs = BlockArray([np.random.default_rng(1).integers(9, size=(_EXAMPLES, _SAMPLES))])
        inputs.upload(device)
        plain = _trained_together(inputs, Host(device))
        if not plain.isfinite().all():
            raise RuntimeError("a small network diverges on it")
        if not with_replay:
            return "replaying broke a card of this study"
        try:
            replayed = _trained_together(inputs, Host(device, replays=True))
        except Exception as error:
            return str(error) or repr(error)
    return "" if _agree(replayed, plain) else "replayed steps differ from plain ones"


def _agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found.to(CPU) - expected).abs().max() <= _TOLERANCE * expected.abs().max())


def _trained_together(inputs: BlockArray, host: Host) -> Tensor:
    """The weights of a small network under each optimiser, side by side as a worker trains them."""
    threads = TrainingThreads(host.device, len(Optimizer))
    running = [threads.submit(partial(_trained, inputs, host, each)) for each in Optimizer]
    threads.close()
    errors = [error for each in running if (error := each.exception())]
    if errors:
        raise errors[0]
    return torch.cat([each.result() for each in running])


def _trained(inputs: BlockArray, host: Host, optimizer: Optimizer) -> Tensor:
    labels, scaler = np.arange(_EXAMPLES) % _CLASSES, Scaler.fit(inputs, _EXAMPLES)
    examples = ScaledExamples(inputs, labels, scaler, host.device)
    # A moving rate takes another way through a graph than a constant one.
    schedule = Schedule.ONE_CYCLE if optimizer is Optimizer.ADAMW else Schedule.CONSTANT
    recipe = Recipe(optimizer, 0.01, 16, 2, schedule=schedule)
    with Training(_network, examples, _EXAMPLES, recipe, 0, host) as training:
        list(training.epochs())
        if training.replay_fault:
            raise RuntimeError(training.replay_fault)
        return nn.utils.parameters_to_vector(training.network.parameters()).detach().to(CPU)


def _network() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, _SAMPLES)),
        nn.Conv1d(1, 4, 5),
        nn.ELU(),
        nn.MaxPool1d(4),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(_SAMPLES - 4, _CLASSES),
    )
