"""This machine's hardware, for what must be known before Ray starts."""

import math
from dataclasses import replace

import torch

from study.engine.resources import Limits, Node, Sizing
from study.engine.startup import in_job, is_connected, is_private, usable_cores
from study.memory import Memory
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


def uses_cluster(request: Request) -> bool:
    return not request.inline and not is_private(request.address)


def card_memory(request: Request) -> Memory | None:
    """Of this machine's largest GPU, if the study trains on one."""
    if not uses_gpu(Limits(gpus_per_training=request.gpus_per_training)):
        return None
    try:
        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        largest = max(cards, key=lambda card: card.total_memory)
    except (RuntimeError, AssertionError, ValueError):
        # The worker that proves the card says what is wrong with it.
        return Memory(math.inf, "the GPU")
    name = f"the {largest.total_memory / 1e9:.1f} GB of the {largest.name}"
    return Memory(largest.total_memory, name)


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
