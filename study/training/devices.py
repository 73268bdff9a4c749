"""The device that a training runs on, and the global state that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

PRECISION = "float32"


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def smallest_gpu_memory() -> int:
    """In bytes. Raises if torch cannot use a GPU here."""
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no CUDA device")
    cards = range(torch.cuda.device_count())
    return min(int(torch.cuda.get_device_properties(card).total_memory) for card in cards)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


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
