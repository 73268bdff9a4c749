"""The device that a training runs on, and the global state that it needs."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from study import __version__

PRECISION = "float32"

_MALLOC_OPTIONS = {-1: 128 << 20, -2: 16 << 20, -3: 32 << 20}
"""M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD."""


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def reproducible() -> Iterator[None]:
    """The settings of torch under which a row does not depend on where it is made."""
    threads, allow_tf32 = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    # Rows would differ in their last digits with the number of threads.
    torch.set_num_threads(1)
    # Rows say float32, and cuDNN would convolve with ten bits of mantissa.
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = allow_tf32


def dedicate_process() -> None:
    """Set a process up to do nothing but train. This cannot be undone."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step returns its activations to the kernel, and faults them in again.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def release_memory() -> None:
    """Return to the system what the last stage of work has freed."""
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def smallest_gpu_memory() -> int:
    """The bytes of this machine's smallest card. Raises if torch cannot use a GPU here."""
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
    cards = range(torch.cuda.device_count())
    return min(int(torch.cuda.get_device_properties(card).total_memory) for card in cards)


def is_broken(device: torch.device) -> bool:
    """After some CUDA errors, every later call in the process fails."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def provenance(device: torch.device, started: float) -> dict[str, Any]:
    """The columns that say how a row came about. `started` is on the performance counter."""
    return {
        "seconds": round(time.perf_counter() - started, 3),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": PRECISION,
        "release": __version__,
    }


class OwnGenerator:
    """One training's random numbers: inside `with`, torch's global generators are its own.

    Users' networks draw from the global ones, so they are swapped and not passed around.
    """

    def __init__(self, device: torch.device, seed: int) -> None:
        self._cards, self._depth = [device] if device.type == "cuda" else [], 0
        with torch.random.fork_rng(devices=self._cards):
            torch.manual_seed(seed)
            self._set_aside = self._current()

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._swap()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        with self:
            return {"states": self._current()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self:
            self._install(state["states"])

    def _swap(self) -> None:
        states, self._set_aside = self._set_aside, self._current()
        self._install(states)
        # Dying units fill the optimiser with denormals, which are many times slower.
        torch.set_flush_denormal(self._depth > 0)

    def _current(self) -> list[torch.Tensor]:
        return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, self._cards)]

    def _install(self, states: list[torch.Tensor]) -> None:
        torch.set_rng_state(states[0])
        for state, card in zip(states[1:], self._cards, strict=True):
            torch.cuda.set_rng_state(state, card)
