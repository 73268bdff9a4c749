"""How much of the cluster each worker asks for."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from study.errors import InputError
from study.training.turns import MOST_THREADS

TRAININGS_PER_CARD = 16
_CORES_PER_CARD = 4
"""Kept free of our other work: one launches the trainings' steps, and the others rank keys."""
_AUTOSCALER_DEMAND = 32
"""An autoscaler adds nodes only for the workers that it sees waiting."""
_WIND_DOWN_SECONDS = 60.0


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    present: bool = True
    """False for a kind of node that an autoscaler may add."""


@dataclass(frozen=True)
class Reservation:
    """What one worker asks Ray for, and how many trainings it runs at a time."""

    cpus: float
    gpus: float = 0
    trainings: int = 1

    def text(self) -> str:
        return f"{self.cpus:g} CPU{' and a GPU' if self.gpus else ''}"

    def slots(self, node: Node) -> int:
        """How many such workers fit on the node."""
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
    """The kinds of worker that a cluster has room for."""

    nodes: Sequence[Node]
    cores: Sequence[Reservation]
    """Workers without a GPU, from small to large. A job that ran out of memory gets the next."""
    card: Reservation | None = None
    most_at_once: int | None = None
    """Jobs, on all workers together."""

    @classmethod
    def of(cls, nodes: Sequence[Node], limits: Limits) -> "Sizing":
        first, share = limits.cpus_per_training or 1, limits.gpus_per_training
        if share or (share is None and any(node.gpus for node in nodes)):
            return cls(nodes, [Reservation(first)], _card(nodes, limits), limits.workers)
        # A training uses one thread. Reserving more CPUs keeps others off the node's memory.
        whole = min((node.cpus for node in nodes if node.cpus >= first), default=first)
        sizes = sorted({first, max(whole // 2, first), whole})
        return cls(nodes, list(map(Reservation, sizes)), None, limits.workers)

    @property
    def trainer(self) -> Reservation:
        """The worker that a training goes to."""
        return self.card or self.cores[0]

    @property
    def is_feasible(self) -> bool:
        return any(map(self.trainer.slots, self.nodes))

    def slots(self, reserved: Reservation) -> int:
        """How many such workers fit on the nodes that are up. Those with a card come first."""
        nodes = [node for node in self.nodes if node.present]
        if (card := self.card) and not reserved.gpus:
            nodes = [Node(_spare_cores(node, card)) for node in nodes]
        return sum(map(reserved.slots, nodes))

    def most_workers(self, reserved: Reservation) -> int:
        """How many to ask for, given enough work."""
        may_grow = any(reserved.slots(node) for node in self.nodes if not node.present)
        is_spare = self.card and not reserved.gpus
        return self.slots(reserved) + (_AUTOSCALER_DEMAND if may_grow and not is_spare else 0)

    def at_a_time(self, left_out: int = 0) -> int:
        """How many trainings, without so many of the workers."""
        count = max((self.slots(self.trainer) - left_out) * self.trainer.trainings, 1)
        return min(count, self.most_at_once or count)

    def check_feasible(self) -> None:
        """Ray would wait for ever."""
        if not self.is_feasible:
            offers = sorted({f"{node.cpus:g} CPU and {node.gpus:g} GPU" for node in self.nodes})
            raise InputError(
                f"A worker asks for {self.trainer.text()}, and no node can give that: they have"
                f" {'; '.join(offers)}. Change --cpus-per-training or --gpus-per-training."
            )


def _card(nodes: Sequence[Node], limits: Limits) -> Reservation:
    """A whole card, since Ray packs shares onto one card before it uses the next."""
    share, gpus = limits.gpus_per_training, 1.0
    trainings = min(int(1 / share + 1e-9), MOST_THREADS) if share else TRAININGS_PER_CARD
    if limits.workers and limits.workers < trainings:
        trainings, gpus = limits.workers, max(limits.workers * share, 0.01) if share else gpus
    with_gpus = [node for node in nodes if node.gpus]
    if cpus := limits.cpus_per_training:
        per_card = min((node.cpus / node.gpus for node in with_gpus), default=cpus)
        trainings = min(trainings, max(int(per_card / cpus + 1e-9), 1))
        return Reservation(cpus * trainings, gpus, trainings)
    # The cores must not run out before every card has a worker, and one stays spare.
    per_card = min((max(node.cpus - 1, node.cpus / 2) / node.gpus for node in with_gpus), default=1)
    return Reservation(min(math.floor(per_card * 100) / 100, 1), gpus, trainings)


def _spare_cores(node: Node, card: Reservation) -> float:
    """A card's worker reserves fewer than it uses, so that it also starts on a busy node."""
    cards = card.slots(node)
    return min(node.cpus - cards * card.cpus, max(node.cpus - cards * _CORES_PER_CARD, 1))
