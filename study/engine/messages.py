"""What a worker tells the driver about a job. Each message carries the job's id."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from study.engine.contract import Executor, J
from study.records.rows import EpochMetrics, Result
from study.training.devices import reproducible

_EPOCH_BATCH_SECONDS = 3.0
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
"""The CPU allocator, CUDA itself and cuBLAS raise a plain RuntimeError."""


class Epochs(NamedTuple):
    job: int
    epochs: Sequence[EpochMetrics]


class Finished(NamedTuple):
    job: int
    epochs: Sequence[EpochMetrics]
    results: Sequence[Result]


class Crashed(NamedTuple):
    job: int
    error: str
    out_of_memory: bool


class Unusable(NamedTuple):
    """No job can run on this worker."""

    error: str


Message = Epochs | Finished | Crashed | Unusable


def attempt(
    executor: Executor[J], id_: int, job: J, device: torch.device, send: Callable[[Message], None]
) -> None:
    """Carries the job out, and sends its epochs and then how it ended."""
    unsent: list[EpochMetrics] = []
    last_sent = time.monotonic()

    def on_epoch(metrics: EpochMetrics) -> None:
        nonlocal unsent, last_sent
        unsent.append(metrics)
        if time.monotonic() - last_sent > _EPOCH_BATCH_SECONDS:
            send(Epochs(id_, unsent))
            unsent, last_sent = [], time.monotonic()

    ending: Message
    try:
        with reproducible():
            results = executor(job, device, on_epoch)
        ending = Finished(id_, unsent, results)
    except Exception as error:
        out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
            words in str(error) for words in _OUT_OF_MEMORY
        )
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        ending = Crashed(id_, f"{type(error).__name__}: {error} ({where})", out_of_memory)
    send(ending)
