"""The Tune trainable: runs a batch of trainings and reports each."""

import os
import platform
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
import torch
from ray import tune

from study.engine.cluster import GpuProbe, unusable_gpu
from study.engine.contract import Executor, Payload
from study.errors import InputError
from study.records.rows import EpochMetrics, Result
from study.training.devices import dedicate_process, is_broken, release_memory
from study.training.examples import BlockArray

MESSAGE = "message"
"""The key of a report that holds one of the messages below."""

_EPOCH_BATCH_SECONDS = 3.0
_OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
"""The CPU allocator, CUDA itself and cuBLAS raise a plain RuntimeError."""


@dataclass(frozen=True)
class Epochs:
    epochs: Sequence[EpochMetrics]


@dataclass(frozen=True)
class Finished:
    epochs: Sequence[EpochMetrics]
    result: Result


@dataclass(frozen=True)
class Crashed:
    error: str
    out_of_memory: bool


@dataclass(frozen=True)
class Unusable:
    """No training can run on this worker."""

    error: str


@dataclass(frozen=True, repr=False)
class Batch:
    """Trainings in the object store. Tune would flatten them, and keep copies of their weights."""

    stored: Any

    @classmethod
    def of(cls, trainings: Sequence[Any]) -> "Batch":
        return cls(ray.put(trainings))

    def __deepcopy__(self, _: Any) -> "Batch":
        return self


def ship(payload: Payload[Any]) -> Any:
    """Store the payload block by block: one large put would double the driver's memory."""
    for module in payload.modules:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        blocks = {name: [ray.put(each) for each in read()] for name, read in payload.arrays.items()}
        return ray.put((blocks, payload.make_executor))
    except (ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError) as error:
        raise InputError(
            f"The study's data take {payload.nbytes / 1e9:.2f} GB, and Ray's object store and"
            f" temporary disk on {platform.node()} are full. Free that disk, or give `ray start` a"
            " larger --object-store-memory."
        ) from error


def run_batch(config: Mapping[str, Any], shipped: Sequence[Any], probe: GpuProbe) -> None:
    dedicate_process()
    device = torch.device("cuda" if ray.get_gpu_ids() else "cpu")
    if device.type == "cuda":
        try:
            probe()
        except RuntimeError as error:
            _send(Unusable(unusable_gpu(platform.node(), error)))
            return
    executor = _unpack(shipped[0])
    for training in ray.get(config["batch"].stored):
        _send(_attempt(executor, training, device))
        release_memory()
        if is_broken(device):
            # The driver takes the rest of the batch to a new worker.
            os._exit(1)


@cache
def _unpack(shipped: Any) -> Executor[Any]:
    """Once per process, so that scalers and data on the GPU outlive a trial."""
    blocks, make_executor = ray.get(shipped)
    arrays = {name: BlockArray(ray.get(refs)) for name, refs in blocks.items()}
    executor: Executor[Any] = make_executor(arrays)
    return executor


def _attempt(executor: Executor[Any], training: Any, device: torch.device) -> Finished | Crashed:
    unsent: list[EpochMetrics] = []
    last_sent = time.monotonic()

    def on_epoch(metrics: EpochMetrics) -> None:
        nonlocal unsent, last_sent
        unsent.append(metrics)
        if time.monotonic() - last_sent > _EPOCH_BATCH_SECONDS:
            _send(Epochs(unsent))
            unsent, last_sent = [], time.monotonic()

    try:
        result = executor(training, device, on_epoch)
    except Exception as error:
        out_of_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
            words in str(error) for words in _OUT_OF_MEMORY
        )
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        return Crashed(f"{type(error).__name__}: {error} ({where})", out_of_memory)
    return Finished(unsent, result)


def _send(message: Epochs | Finished | Crashed | Unusable) -> None:
    tune.report({MESSAGE: message})
