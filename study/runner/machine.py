"""This machine's hardware, for what must be known before Ray starts."""

from dataclasses import replace

import torch

from study.engine.resources import Limits, Node, Sizing, check_feasible
from study.engine.startup import in_job, is_connected, usable_cores
from study.runner.request import Request
from study.training.devices import default_device, smallest_gpu_memory


def _node() -> Node:
    return Node(usable_cores(), torch.cuda.device_count())


def fitted(limits: Limits) -> Limits:
    """Refuses a reservation that it cannot meet, and caps the workers at what fits."""
    machine = _node()
    reserved = Sizing.of([machine], limits, None, 0).tiers[0]
    check_feasible([machine], reserved)
    most = int(machine.cpus / reserved.cpus)
    return replace(limits, workers=limits.workers and min(limits.workers, most))


def device(limits: Limits) -> torch.device:
    return torch.device("cpu") if limits.gpus_per_training == 0 else default_device()


def workers(limits: Limits) -> int:
    gpu_memory = smallest_gpu_memory() if torch.cuda.is_available() else None
    return Sizing.of([_node()], limits, gpu_memory, 0).workers


def describe(request: Request, limits: Limits) -> str:
    if request.inline:
        used = "a GPU" if device(limits).type == "cuda" else "one CPU core"
        return f"this process, without Ray, on {used}"
    if is_connected():
        return "the Ray that this process has started or joined"
    if request.address or in_job():
        return f"the Ray cluster {f'at {request.address}' if request.address else 'of this job'}"
    machine = _node()
    gpus = machine.gpus if limits.gpus_per_training != 0 else 0
    return f"this machine, on loopback only: {machine.cpus:g} CPU cores, {gpus or 'no'} GPU"
