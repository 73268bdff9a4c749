"""The trainings that a robustness run lacks, and how a worker carries one out."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.flop_counter import FlopCounterMode

from study.records.outlook import Outlook
from study.records.rows import Result, Row, Status, WidthKey
from study.robustness.design import Design
from study.robustness.networks import build_network
from study.robustness.planning.plan import Experiment, Plan
from study.robustness.terms import AttackName
from study.robustness.trial import Dataset, train
from study.seeds import stable_seed
from study.training.examples import BlockArray

# Nominal seconds on one core, to order the work and to scale measured times.
_PER_OPERATION = 1e-10
_PER_IMAGE = 5e-6
_PER_STEP = 1e-3
PASSES = {AttackName.PGD: 450, AttackName.AUTOATTACK: 8000}
"""Forward and backward, on an image that withstands the attack. Fitted to runs on MNIST."""
TYPICAL_STANDING = 0.35


@dataclass(frozen=True)
class WidthTraining:
    key: WidthKey
    design: Design
    attacks: tuple[AttackName, ...]
    seed: int
    fitting_cost: float
    attack_cost: float
    memory: int

    @property
    def cost(self) -> float:
        return self.fitting_cost + self.attack_cost

    @property
    def columns(self) -> dict[str, Any]:
        """The part of its row that is known before it runs."""
        return {**self.key._asdict(), **dataclasses.asdict(self.design), "attacks": self.attacks}

    def share_done(self, latest: Mapping[str, Any]) -> float:
        fitted = latest.get("epoch", self.design.epochs) / self.design.epochs
        # Fewer images stand at each budget, so the first take longest.
        attacked = (latest.get("budget", 0) / len(self.design.budgets)) ** 0.5
        return float((fitted * self.fitting_cost + attacked * self.attack_cost) / self.cost)


class WidthQueue:
    """The longest first. A row that lacks one of the run's attacks is trained again."""

    def __init__(self, plan: Plan, stored: Collection[Row]) -> None:
        settings = plan.settings
        done = {
            WidthKey.of(row)
            for row in stored
            if row["status"] != Status.FAILED and set(settings.attacks) <= set(row["attacks"])
        }
        trainings = [
            _training(plan, experiment, width, repeat)
            for experiment in plan.experiments
            for width in experiment.widths
            for repeat in range(settings.repeats)
            if (experiment.name, width, repeat) not in done
        ]
        self.ready = sorted(trainings, key=lambda training: (training.cost, -training.key.repeat))
        self._open = {training.key: training.cost for training in trainings}

    @property
    def finished(self) -> bool:
        return not self._open

    @property
    def waiting(self) -> int:
        return len(self.ready)

    def take(self, workers: int) -> WidthTraining | None:
        return self.ready.pop() if self.ready else None

    def record(self, row: Row) -> None:
        del self._open[WidthKey.of(row)]

    def outlook(self) -> Outlook:
        return Outlook(len(self._open), sum(self._open.values()))


def image_arrays(plan: Plan) -> dict[str, Callable[[], Iterable[NDArray[Any]]]]:
    return {
        f"{experiment.name}/{side}": [getattr(experiment.images, side).pixels].copy
        for experiment in plan.experiments
        for side in ("train", "test")
    }


@dataclass(frozen=True)
class Labels:
    """All that a worker needs beside the images: per space, training and test labels."""

    by_space: Mapping[str, tuple[NDArray[Any], NDArray[Any]]]

    @classmethod
    def of(cls, plan: Plan) -> "Labels":
        return cls(
            {s.name: (s.images.train.labels, s.images.test.labels) for s in plan.experiments}
        )

    def executor(self, arrays: Mapping[str, BlockArray]) -> Callable[..., Result]:
        """`arrays` holds the blocks of `image_arrays`."""

        def run(job: WidthTraining, device: torch.device, on_progress: Any) -> Result:
            space = job.key.space
            trained, tested = self.by_space[space]
            classes = int(trained.max()) + 1
            data = Dataset(
                arrays[f"{space}/train"], trained, arrays[f"{space}/test"], tested, classes
            )
            return train(
                data, job.design, job.key.width, job.seed, job.attacks, on_progress, device
            )

        return run


def _training(plan: Plan, experiment: Experiment, width: int, repeat: int) -> WidthTraining:
    design, attacks = experiment.design, plan.settings.attacks
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(design.network, width, experiment.input_shape, 10).eval()
        image = torch.empty(1, *experiment.input_shape)
        network(image)
    per_image = _PER_IMAGE + counter.get_total_flops() * _PER_OPERATION
    per_example = per_image + _PER_STEP / design.batch_size
    per_pass = _PER_STEP + per_image * design.test_images * TYPICAL_STANDING
    weights = sum(parameter.numel() for parameter in network.parameters())
    return WidthTraining(
        WidthKey(experiment.name, width, repeat),
        design,
        attacks,
        stable_seed("training", plan.settings.seed, experiment.name, width, repeat),
        design.epochs * design.train_images * per_example,
        len(design.budgets) * sum(PASSES[name] for name in attacks) * per_pass,
        # Generously: 250 images through some thirty layers of the first one's size.
        4 * (6 * weights + 250 * 30 * width * image[0, 0].numel()),
    )
