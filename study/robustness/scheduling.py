"""The trainings that a robustness run lacks, and how a worker carries one out."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.flop_counter import FlopCounterMode

from study.engine.contract import Payload
from study.records.rows import TRIALS, Result, Status
from study.robustness.design import Design
from study.robustness.networks import build_network
from study.robustness.planning.plan import Experiment, Plan
from study.robustness.rows import Row, WidthKey
from study.robustness.terms import AttackName
from study.robustness.trial import Dataset, train
from study.runner.estimate import Outlook
from study.seeds import stable_seed
from study.training.examples import BlockArray
from study.training.host import Host

# Nominal seconds on one core, to order the work and to scale measured times.
_PER_OPERATION = 1e-10
_PER_IMAGE = 5e-6
_PER_STEP = 1e-3
PASSES = {AttackName.PGD: 450, AttackName.AUTOATTACK: 8000}
"""Forward and backward, on an image that withstands the attack. Fitted to runs on MNIST."""
TYPICAL_STANDING = 0.35


@dataclass(frozen=True)
class WidthJob:
    key: WidthKey
    design: Design
    attacks: tuple[AttackName, ...]
    seed: int
    fitting_cost: float
    attack_cost: float
    memory: int
    is_for_cpu = False

    @property
    def cost(self) -> float:
        return self.fitting_cost + self.attack_cost

    @property
    def columns(self) -> dict[str, Any]:
        """The part of its row that is known before it runs."""
        design = asdict(self.design)
        return {"journal": TRIALS, **self.key._asdict(), **design, "attacks": self.attacks}

    def share_done(self, latest: Mapping[str, Any]) -> float:
        fitted = latest.get("epoch", self.design.epochs) / self.design.epochs
        # Fewer images stand at each budget, so the first take longest.
        attacked = (latest.get("budget", 0) / len(self.design.budgets)) ** 0.5
        return float((fitted * self.fitting_cost + attacked * self.attack_cost) / self.cost)


class WidthQueue:
    """The longest first. A row that lacks one of the run's attacks is trained again."""

    def __init__(self, plan: Plan, stored: Collection[Row]) -> None:
        settings = plan.settings
        ended = (row for row in stored if row["status"] != Status.FAILED)
        done = {WidthKey.of(row) for row in ended if set(settings.attacks) <= set(row["attacks"])}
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

    def take(self, workers: int) -> WidthJob | None:
        return self.ready.pop() if self.ready else None

    def record(self, row: Row) -> None:
        del self._open[WidthKey.of(row)]

    def outlook(self) -> Outlook:
        return Outlook(len(self._open), sum(self._open.values()))


def image_payload(plan: Plan) -> Payload[WidthJob]:
    sets = {f"{each.name}/train": each.images.train for each in plan.experiments}
    sets |= {f"{each.name}/test": each.images.test for each in plan.experiments}
    labels = {name: images.labels for name, images in sets.items()}
    arrays: dict[str, Any] = {name: partial(list, [images.pixels]) for name, images in sets.items()}
    nbytes = sum(images.pixels.nbytes for images in sets.values())
    return Payload(arrays, nbytes, lambda blocks: partial(_execute, blocks, labels))


def _execute(
    images: Mapping[str, BlockArray],
    labels: Mapping[str, NDArray[Any]],
    job: WidthJob,
    host: Host,
) -> list[Result]:
    trained, tested = f"{job.key.space}/train", f"{job.key.space}/test"
    classes = int(labels[trained].max()) + 1
    data = Dataset(images[trained], labels[trained], images[tested], labels[tested], classes)
    return [train(data, job.design, job.key.width, job.seed, job.attacks, host)]


def _training(plan: Plan, experiment: Experiment, width: int, repeat: int) -> WidthJob:
    design, attacks = experiment.design, plan.settings.attacks
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(design.network, width, experiment.input_shape, 10).eval()
        image = torch.empty(1, *experiment.input_shape)
        network(image)
    per_image = _PER_IMAGE + counter.get_total_flops() * _PER_OPERATION
    per_example = per_image + _PER_STEP / design.batch_size
    per_pass = _PER_STEP + per_image * design.test_images * TYPICAL_STANDING
    weights = sum(parameter.numel() for parameter in network.parameters())
    return WidthJob(
        WidthKey(experiment.name, width, repeat),
        design,
        attacks,
        stable_seed("training", plan.settings.seed, experiment.name, width, repeat),
        design.epochs * design.train_images * per_example,
        len(design.budgets) * sum(PASSES[name] for name in attacks) * per_pass,
        # Generously: 250 images through some thirty layers of the first one's size.
        4 * (6 * weights + 250 * 30 * width * image[0, 0].numel()),
    )
