"""What every attack method has: it is fitted to profiling traces, and scores the attack traces."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from typing import ClassVar

from study.records.rows import Columns, Result
from study.sca.methods.dataset import Dataset
from study.training.devices import CPU
from study.training.host import Host
from study.training.turns import aside


class Method(ABC):
    """Anything that gives each attack trace a score under each guess of the key byte."""

    name: ClassVar[str]
    """In the column `method`."""
    is_for_cpu: ClassVar[bool] = False
    """It then runs on a spare core, or beside the trainings, and must not use torch's generator."""
    is_profiled: ClassVar[bool] = True
    """Otherwise it has no profiling size, no saved model and no control."""

    def run(self, data: Dataset, size: int, host: Host) -> list[Result]:
        """From the first `size` profiling traces. Its own row comes last."""
        host = replace(host, device=CPU, replays=False) if self.is_for_cpu else host
        with aside() if self.is_for_cpu else nullcontext():
            results = self.attack(data, size, host)
        made = host.provenance()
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
