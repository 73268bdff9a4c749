"""What every attack method has: it is fitted to profiling traces, and scores the attack traces."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch

from study.records.rows import Columns, EpochMetrics, Result
from study.sca.methods.dataset import Dataset
from study.training.devices import default_device, provenance


@dataclass(frozen=True)
class Host:
    """Where a method runs, and who follows it."""

    device: torch.device = field(default_factory=default_device)
    on_epoch: Callable[[EpochMetrics], None] = lambda _: None
    graphed: bool = False
    """Whether a GPU replays each training step as a CUDA graph."""


class Method(ABC):
    """Anything that gives each attack trace a score under each guess of the key byte."""

    name: ClassVar[str]
    """In the column `method`."""
    is_for_cpu: ClassVar[bool] = False

    def run(self, data: Dataset, size: int, host: Host) -> list[Result]:
        """From the first `size` profiling traces. Its own row comes last."""
        started = time.perf_counter()
        host = replace(host, device=torch.device("cpu")) if self.is_for_cpu else host
        results = self.attack(data, size, host)
        made = provenance(host.device, started)
        return [replace(result, row={**result.row, **made}) for result in results]

    @abstractmethod
    def attack(self, data: Dataset, size: int, host: Host) -> list[Result]:
        """Usually it ends in `Evaluator.evaluate`, which takes any torch module."""

    @abstractmethod
    def cost(self, samples: int, classes: int, size: int) -> float:
        """Nominal seconds on one core."""

    def memory(self, samples: int, classes: int) -> int:
        """Bytes on the device, without the traces."""
        return 0

    @property
    def columns(self) -> Columns:
        """What it adds to its row before it runs."""
        return {}
