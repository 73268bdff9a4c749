"""The trainings and attacks that a robustness run lacks, and how a worker carries one out."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.flop_counter import FlopCounterMode

from study.engine.contract import Payload
from study.records.rows import TRIALS, Result, Status
from study.robustness.added_attack import add_autoattack
from study.robustness.design import Design
from study.robustness.networks import build_network
from study.robustness.planning.plan import Experiment, Plan
from study.robustness.rows import Row, WidthKey, lacks_attack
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
    training_cost: float
    pass_cost: float
    """Of one of an attack's `PASSES`."""
    memory: int
    attacks_done: tuple[str, ...] = ()
    """On the saved network, if the job is to use that and not to train."""
    earlier: Result | None = field(default=None, compare=False)
    """That network's row, curves and weights, read when the job is handed out."""
    is_for_cpu = False

    @property
    def trains(self) -> bool:
        return not self.attacks_done

    @property
    def passes(self) -> int:
        left = (name for name in self.attacks if name not in self.attacks_done)
        return len(self.design.budgets) * sum(PASSES[name] for name in left)

    @property
    def fitting_cost(self) -> float:
        return self.training_cost if self.trains else 0.0

    @property
    def attack_cost(self) -> float:
        return self.passes * self.pass_cost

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
    """The longest first. A row that lacks one of the run's attacks gets it on its saved network."""

    def __init__(self, plan: Plan, stored: Collection[Row]) -> None:
        self._run, settings = plan.run, plan.settings
        self._ended = {WidthKey.of(row): row for row in stored if row["status"] != Status.FAILED}
        keys = [
            (experiment, WidthKey(experiment.name, width, repeat))
            for experiment in plan.experiments
            for width in experiment.widths
            for repeat in range(settings.repeats)
        ]
        trainings = [
            _job(plan, experiment, key, tuple(row["attacks"]) if row else ())
            for experiment, key in keys
            if not (row := self._ended.get(key)) or lacks_attack(row, settings.attacks)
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
        if not self.ready:
            return None
        job = self.ready.pop()
        if job.trains:
            return job
        model, curves = self._run.model(job.key), self._run.curves(job.key)
        if not model or "samples" not in curves:
            return replace(job, attacks_done=())
        return replace(job, earlier=Result(self._ended[job.key], curves, model.arrays))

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
    added = job.earlier and add_autoattack(data, job.design, job.seed, job.earlier, host)
    return [added or train(data, job.design, job.key.width, job.seed, job.attacks, host)]


def _job(
    plan: Plan, experiment: Experiment, key: WidthKey, attacks_done: tuple[str, ...]
) -> WidthJob:
    design, width = experiment.design, key.width
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(design.network, width, experiment.input_shape, 10).eval()
        image = torch.empty(1, *experiment.input_shape)
        network(image)
    per_image = _PER_IMAGE + counter.get_total_flops() * _PER_OPERATION
    per_example = per_image + _PER_STEP / design.batch_size
    per_pass = _PER_STEP + per_image * design.test_images * TYPICAL_STANDING
    weights = sum(parameter.numel() for parameter in network.parameters())
    return WidthJob(
        key,
        design,
        plan.settings.attacks,
        stable_seed("training", plan.settings.seed, *key),
        design.epochs * design.train_images * per_example,
        per_pass,
        # Generously: 250 images through some thirty layers of the first one's size.
        4 * (6 * weights + 250 * 30 * width * image[0, 0].numel()),
        attacks_done,
    )
