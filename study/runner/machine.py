"""This machine's hardware, for what must be known before Ray starts."""

import dataclasses

import torch

from study.engine.resources import Limits, Node, Sizing, check_feasible
from study.engine.startup import in_job, usable_cores
from study.training.devices import dedicate_process, default_device, smallest_gpu_memory


def this_machine() -> Node:
    return Node(usable_cores(), torch.cuda.device_count())


def fitted_to_this_machine(limits: Limits) -> Limits:
    """Refuses a request that it cannot meet, and caps the workers at what fits."""
    machine = this_machine()
    request = Sizing.of([machine], limits, None, 0).requests[0]
    check_feasible([machine], request)
    most = int(machine.cpus / request.cpus)
    return dataclasses.replace(limits, workers=limits.workers and min(limits.workers, most))


def timing_device(limits: Limits) -> torch.device:
    """Sets this process up as a worker is, to time work in it."""
    dedicate_process()
    return torch.device("cpu") if limits.gpus_per_training == 0 else default_device()


def local_workers(limits: Limits) -> int:
    gpu_memory = smallest_gpu_memory() if torch.cuda.is_available() else None
    return Sizing.of([this_machine()], limits, gpu_memory, 0).workers


def describe_hardware(limits: Limits, address: str | None) -> str:
    if address or in_job():
        return f"the Ray cluster {f'at {address}' if address else 'of this job'}"
    machine = this_machine()
    gpus = machine.gpus if limits.gpus_per_training != 0 else 0
    return f"this machine, on loopback only: {machine.cpus:g} CPU cores, {gpus or 'no'} GPU"
