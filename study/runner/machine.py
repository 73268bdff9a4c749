"""This machine's hardware, for what must be known before Ray starts."""

from dataclasses import replace

import torch

from study.engine.resources import Limits, Node, Sizing
from study.engine.startup import in_job, is_connected, usable_cores
from study.runner.request import Request
from study.words import counted


def sizing(limits: Limits) -> Sizing:
    return Sizing.of([Node(usable_cores(), torch.cuda.device_count())], limits)


def fitted(limits: Limits) -> Limits:
    """Refuses a reservation that it cannot meet, and caps the workers at what fits."""
    (own := sizing(limits)).check_feasible()
    return replace(limits, workers=limits.workers and own.at_a_time())


def uses_gpu(limits: Limits) -> bool:
    return sizing(limits).card is not None


def describe(request: Request, limits: Limits) -> str:
    if request.inline:
        return f"this process, without Ray, on {'a GPU' if uses_gpu(limits) else 'one CPU core'}"
    if is_connected():
        return "the Ray that this process has started or joined"
    if request.address or in_job():
        return f"the Ray cluster {f'at {request.address}' if request.address else 'of this job'}"
    gpus, own = "no GPU", sizing(limits)
    if own.card:
        gpus = (
            f"{own.nodes[0].gpus:g} GPU with up to {counted(own.card.trainings, 'training')} each"
        )
    return f"this machine, on loopback only: {own.nodes[0].cpus:g} CPU cores, {gpus}"
