"""The Tune trainable: runs a batch of jobs and reports each."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
import torch
from ray import tune

from study.engine.cluster import GpuProbe, unusable_gpu
from study.engine.contract import Executor, Payload
from study.engine.messages import Message, Unusable, attempt
from study.errors import InputError
from study.training.devices import dedicate_process, is_broken, release_memory
from study.training.examples import BlockArray

MESSAGE = "message"
"""The key of a report that holds a `Message`."""


@dataclass(frozen=True, repr=False)
class Batch:
    """Jobs by id, in the object store. Tune would flatten them, and copy their weights."""

    stored: Any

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
    for id_, job in ray.get(config["batch"].stored).items():
        attempt(executor, id_, job, device, _send)
        if is_broken(device):
            # The driver takes the rest of the batch to a new worker.
            os._exit(1)
        release_memory()


@cache
def _unpack(shipped: Any) -> Executor[Any]:
    """Once per process, so that scalers and data on the GPU outlive a trial."""
    blocks, make_executor = ray.get(shipped)
    arrays = {name: BlockArray(ray.get(refs)) for name, refs in blocks.items()}
    executor: Executor[Any] = make_executor(arrays)
    return executor


def _send(message: Message) -> None:
    tune.report({MESSAGE: message})
