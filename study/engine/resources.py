"""How much of the cluster each training asks for."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from study.errors import InputError

_WIND_DOWN_SECONDS = 60.0
_MOST_PER_GPU = 4
_CUDA_CONTEXT_BYTES = 1 << 30
"""What a process holds on a card before it trains anything, with room for workspaces."""


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    present: bool = True
    """False for a kind of node that an autoscaler may add."""


@dataclass(frozen=True)
class Reservation:
    """What one training asks Ray for."""

    cpus: float
    gpus: float = 0

    def slots(self, node: Node) -> int:
        """How many such trainings fit on the node."""
        by_cpu = int(node.cpus / self.cpus + 1e-9) if self.cpus else math.inf
        by_gpu = int(node.gpus) * int(1 / self.gpus + 1e-9) if self.gpus else math.inf
        return int(min(by_cpu, by_gpu))


@dataclass(frozen=True)
class Limits:
    """The user's overrides."""

    workers: int | None = None
    cpus_per_training: float | None = None
    gpus_per_training: float | None = None
    deadline: float | None = None
    """On the monotonic clock."""


def deadline_after(hours: float | None) -> float | None:
    """A little early, to leave time for the tables."""
    if hours is None:
        return None
    return time.monotonic() + hours * 3600 - min(_WIND_DOWN_SECONDS, hours * 3600 / 4)


@dataclass(frozen=True)
class Sizing:
    """At most three tiers of reservation: Tune reuses a worker only for an identical one."""

    tiers: Sequence[Reservation]
    """From small to large."""
    workers: int
    gpu_memory: int | None
    data_bytes: int

    @classmethod
    def of(
        cls, nodes: Sequence[Node], limits: Limits, gpu_memory: int | None, data_bytes: int
    ) -> "Sizing":
        """`gpu_memory` is that of the smallest card, if known."""
        tiers = _tiers(nodes, limits, gpu_memory)
        workers = max(sum(tiers[0].slots(node) for node in nodes if node.present), 1)
        return cls(tiers, min(workers, limits.workers or workers), gpu_memory, data_bytes)

    def reserve(self, memory: int, extra_room: int = 0) -> Reservation:
        """The smallest tier that holds the training, or that many tiers above it."""
        needed = memory + self.data_bytes + _CUDA_CONTEXT_BYTES
        too_small = sum(0 < each.gpus * (self.gpu_memory or 0) < needed for each in self.tiers)
        return self.tiers[min(too_small + extra_room, len(self.tiers) - 1)]


def check_feasible(nodes: Sequence[Node], reserved: Reservation) -> None:
    """Ray would wait for ever."""
    if not any(reserved.slots(node) for node in nodes):
        offers = sorted({f"{node.cpus:g} CPU and {node.gpus:g} GPU" for node in nodes})
        raise InputError(
            f"A training asks for {reserved.cpus:g} CPU and {reserved.gpus:g} GPU, and no node can "
            f"give that: they have {'; '.join(offers)}. Add a node, or change "
            "--cpus-per-training or --gpus-per-training."
        )


def _tiers(nodes: Sequence[Node], limits: Limits, gpu_memory: int | None) -> list[Reservation]:
    cpus, gpus = limits.cpus_per_training, limits.gpus_per_training
    gpu_nodes = [node for node in nodes if node.gpus]
    if gpus == 0 or (gpus is None and not gpu_nodes):
        # A training uses one thread. Reserving more CPUs keeps others off the node's memory.
        first = cpus or 1
        whole = min((node.cpus for node in nodes if node.cpus >= first), default=first)
        return [Reservation(each) for each in sorted({first, max(whole // 2, first), whole})]
    # Ray fills one card before the next, so CPUs must not run out before every card has work.
    cpus_per_gpu = min((node.cpus / node.gpus for node in gpu_nodes), default=1)
    cpus = cpus or min(math.floor(cpus_per_gpu * 100) / 100, 1)
    if gpus is not None:
        return [Reservation(cpus, share) for share in sorted({gpus, 1})]
    sharers = min(int(cpus_per_gpu / cpus), _MOST_PER_GPU) if gpu_memory and cpus else 1
    shares = [1 / count for count in (_MOST_PER_GPU, 2, 1) if count <= max(sharers, 1)]
    return [Reservation(cpus, share) for share in shares]
