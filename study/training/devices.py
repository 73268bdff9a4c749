"""The device that a training runs on, and the global state that it needs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU, CUDA = torch.device("cpu"), torch.device("cuda")

_MALLOC_OPTIONS = {-1: 128 << 20, -2: 16 << 20, -3: 32 << 20}
"""M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD."""


@contextmanager
def reproducible() -> Iterator[None]:
    """The settings of torch under which a row does not depend on where it is made."""
    cudnn = torch.backends.cudnn
    threads, before = torch.get_num_threads(), (cudnn.deterministic, cudnn.benchmark)
    # Rows would differ in their last digits with the number of threads.
    torch.set_num_threads(1)
    # And with the load on the card, if cuDNN raced its algorithms or summed in any order.
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        with allowing_tf32(False):
            yield
    finally:
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = before


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """The setting is the whole process's, so no other training may get a turn inside."""
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn
    before = products.allow_tf32, convolutions.allow_tf32
    products.allow_tf32 = convolutions.allow_tf32 = allowed
    try:
        yield
    finally:
        products.allow_tf32, convolutions.allow_tf32 = before


@contextmanager
def without_cudnn() -> Iterator[None]:
    """For a user's recurrent layers. No other training may get a turn inside.

    cuDNN has no gradient for them in evaluation mode, and one dropout generator for all on a card.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def dedicate_process() -> None:
    """Set a process up to do nothing but train. This cannot be undone."""
    # CUDA reads this as it starts. With its default of 8, streams would queue behind each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every step returns its activations to the kernel, and faults them in again.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def release_memory() -> None:
    """Return to the system what the last stage of work has freed on the host."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_broken(device: torch.device) -> bool:
    """After some CUDA errors, every later call in the process fails."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator, CUDA itself, cuBLAS and cuDNN raise a plain RuntimeError.
    words = ("can't allocate memory", "out of memory", "ALLOC_FAILED", "unable to find an engine")
    is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named or any(each in str(error) for each in words)
