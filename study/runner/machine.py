"""This machine's hardware, for what must be known before Ray starts."""

import dataclasses

import torch

from study.engine.resources import Limits, Node, Sizing, check_feasible
from study.engine.startup import in_job, is_connected, usable_cores
from study.runner.request import Request
from study.training.devices import default_device, smallest_gpu_memory


def this_machine() -> Node:
    return Node(usable_cores(), torch.cuda.device_count())


def fitted_to_this_machine(limits: Limits) -> Limits:
    """Refuses a request that it cannot meet, and caps the workers at what fits."""
    machine = this_machine()
    request = Sizing.of([machine], limits, None, 0).requests[0]
    check_feasible([machine], request)
    most = int(machine.cpus / request.cpus)
    return dataclasses.replace(limits, workers=limits.workers and min(limits.workers, most))


def local_device(limits: Limits) -> torch.device:
    return torch.device("cpu") if limits.gpus_per_training == 0 else default_device()


def local_workers(limits: Limits) -> int:
    gpu_memory = smallest_gpu_memory() if torch.cuda.is_available() else None
    return Sizing.of([this_machine()], limits, gpu_memory, 0).workers


def describe_hardware(request: Request, limits: Limits) -> str:
    if request.inline:
        device = "a GPU" if local_device(limits).type == "cuda" else "one CPU core"
        return f"this process, without Ray, on {device}"
    if is_connected():
        return "the Ray that this process has started or joined"
    if request.address or in_job():
        return f"the Ray cluster {f'at {request.address}' if request.address else 'of this job'}"
    machine = this_machine()
    gpus = machine.gpus if limits.gpus_per_training != 0 else 0
    return f"this machine, on loopback only: {machine.cpus:g} CPU cores, {gpus or 'no'} GPU"
