"""Finds room for a local Ray's object store, which holds the data once for all workers."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from study.errors import InputError
from study.memory import check_fits

_SHARED_MEMORY = Path("/dev/shm")
_HEADROOM = 1 << 30
"""Beyond the data: labels, and the weights of trainings that are being reported."""
_LEAST_HEADROOM = 1 << 27
_USABLE_SHARE = 0.9
"""Of a file system's free space, the store takes no more than this."""

_HOLD_LESS = (
    "Hold less: --window, --average, smaller --sizes or one --byte for traces, and --train-images"
    " for images."
)


@dataclass(frozen=True)
class Store:
    folder: Path
    nbytes: int


def place_store(data_bytes: int, scratch: Path) -> Store:
    """In shared memory or, where that is small as in Docker, in a file that the kernel caches."""
    check_fits(data_bytes, "The study's data", _HOLD_LESS)
    _check_unused(data_bytes)
    free = {
        each: shutil.disk_usage(each).free for each in (_SHARED_MEMORY, scratch) if each.is_dir()
    }
    for headroom in (_HEADROOM, _LEAST_HEADROOM):
        for folder, nbytes in free.items():
            if (usable := int(_USABLE_SHARE * nbytes)) >= data_bytes + headroom:
                return Store(folder, min(usable, data_bytes + _HEADROOM))
    # Ray would start, and be killed by SIGBUS once the disk is full.
    needed = (data_bytes + _LEAST_HEADROOM) / _USABLE_SHARE
    raise InputError(
        f"Sharing the data with the workers takes {needed / 1e9:.2f} GB in {_SHARED_MEMORY} or"
        f" {scratch.parent}, which have {free.get(_SHARED_MEMORY, 0) / 1e9:.2f} and"
        f" {free[scratch] / 1e9:.2f} GB free. Make room in either (docker run --shm-size)."
        f" {_HOLD_LESS}"
    )


def _check_unused(data_bytes: int) -> None:
    # Ray has no public call for this.
    from ray._private.utils import estimate_available_memory

    if data_bytes > (unused := estimate_available_memory()):
        raise InputError(
            f"The study's data take {data_bytes / 1e9:.2f} GB, and other programs leave only"
            f" {unused / 1e9:.2f} GB of memory. End some. {_HOLD_LESS}"
        )
