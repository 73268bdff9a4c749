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


def dedicate_process() -> None:
    """Set a process up to do nothing but train."""
    # Rows would differ in their last digits with the number of threads.
    torch.set_num_threads(1)
    # Rows say float32, and cuDNN would convolve with ten bits of mantissa.
    torch.backends.cudnn.allow_tf32 = False
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step returns its activations to the kernel, and faults them in again.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def release_memory() -> None:
    """Return to the system what the last stage of work has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def smallest_gpu_memory() -> int:
    """In bytes. Raises if torch cannot use a GPU here."""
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


@contextmanager
def isolated(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch for one training, and leave nothing behind for the next one in this process."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.manual_seed(seed)
        # Dying units fill the optimiser with denormals, which are many times slower.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            if on_gpu:
                torch.cuda.empty_cache()
