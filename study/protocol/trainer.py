"""Turns a plan's trainings into results, in a worker or in this process."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from study.protocol.plan import Plan
from study.protocol.training import Training
from study.records.rows import Result
from study.sca.evaluation import Attack
from study.sca.measurements import Labelled, Measurements
from study.sca.split import AttackSets
from study.sca.trial import Dataset, EpochMetrics, train
from study.training.examples import BlockArray


def trace_arrays(measurements: Measurements) -> dict[str, Callable[[], Iterable[NDArray[Any]]]]:
    return {"profiling": measurements.profiling.blocks, "attack": measurements.attack.blocks}


@dataclass(frozen=True)
class Labels:
    """All that a worker needs beside the traces."""

    by_space: Mapping[str, Labelled]
    sets: AttackSets
    seed: int
    second_device: bool

    @classmethod
    def of(cls, plan: Plan) -> "Labels":
        measurements = plan.data.measurements
        labelled = {each.space.name: measurements.labelled(each.target) for each in plan.subjects}
        return cls(labelled, measurements.sets, plan.settings.seed, plan.data.second_device)

    def trainer(self, arrays: Mapping[str, BlockArray]) -> "Trainer":
        """`arrays` holds the blocks of `trace_arrays`."""
        return Trainer(
            {
                space: Dataset(
                    arrays["profiling"],
                    labelled.profiling_labels,
                    labelled.classes,
                    arrays["attack"],
                    Attack(self.sets, labelled.hypotheses, labelled.keyed_bytes, self.seed),
                    self.second_device,
                )
                for space, labelled in self.by_space.items()
            }
        )


@dataclass(frozen=True)
class Trainer:
    datasets: Mapping[str, Dataset]

    def __call__(
        self, training: Training, device: torch.device, on_epoch: Callable[[EpochMetrics], None]
    ) -> Result:
        data, size = self.datasets[training.key.space], training.key.profiling_size
        return train(
            data,
            training.configuration,
            size,
            training.seed,
            on_epoch,
            device,
            training.prune_below,
        )
