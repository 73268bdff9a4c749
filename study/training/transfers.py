"""Copies to and from a card, and waits for it. Whoever waits lets the other trainings go on."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from study.training.turns import aside


def wait_for(device: torch.device) -> None:
    """Until this training's work is done. A plain `.item()` would wait with the turn in hand."""
    _wait(_mark(device))


class Pacer:
    """Keeps the host one piece of work ahead of the card: never idle, and never far behind."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._previous: torch.cuda.Event | None = None

    def wait(self) -> None:
        """Call it after each piece. It waits for the one before."""
        previous, self._previous = self._previous, _mark(self._device)
        _wait(previous)


def to_host(tensor: Tensor) -> Tensor:
    if tensor.is_cuda:
        pinned = tensor.to("cpu", non_blocking=True)
        wait_for(tensor.device)
        # Freeing pinned memory marks its stream, which another thread must not do amid a capture.
        with aside():
            return pinned.clone()
    return tensor.cpu()


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Does not wait. On a CPU, the tensor shares the array's memory."""
    tensor = torch.from_numpy(array)
    pinned = tensor.pin_memory() if device.type == "cuda" else tensor
    return pinned.to(device, non_blocking=True)


def _mark(device: torch.device) -> torch.cuda.Event | None:
    if device.type != "cuda":
        return None
    # Otherwise each waiting thread would spin on a core.
    event = torch.cuda.Event(blocking=True)
    event.record()
    return event


def _wait(event: torch.cuda.Event | None) -> None:
    with aside():
        if event is not None:
            event.synchronize()
