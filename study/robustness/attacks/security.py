"""Attacks a model at growing budgets, and records where each image falls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from study.robustness.attacks.autoattack import autoattack
from study.robustness.attacks.indicators import WatchedPgd
from study.robustness.attacks.pgd import Loss, Pgd
from study.robustness.attacks.threat import Ball, adversarial, misclassified
from study.robustness.terms import AttackName, Indicator, Norm

PGD_SUITE = (Pgd(Loss.MARGIN), Pgd(Loss.CROSS_ENTROPY), Pgd(Loss.CROSS_ENTROPY, random_start=True))

_BATCH = 250


@dataclass
class Step:
    """The state after one budget. Tensors have a row per image."""

    ball: Ball
    broken: dict[AttackName, Tensor]
    """Per attack, the images that fell at this budget or a smaller one."""
    fired: Tensor
    """The indicators of attack failure that fired, a column each."""
    unresolved: Tensor
    """Those that no mitigation silenced, on images that PGD left standing."""
    rejected: int
    """Examples that AutoAttack returned and that failed the check."""
    examples: Tensor
    """The first that broke each image, or else the image."""

    def following(self, ball: Ball) -> "Step":
        """The state from which a larger budget starts."""
        broken = {name: mask.clone() for name, mask in self.broken.items()}
        fired, unresolved = torch.zeros_like(self.fired), torch.zeros_like(self.fired)
        return Step(ball, broken, fired, unresolved, 0, self.examples.clone())

    def accept(self, name: AttackName, fallen: Tensor, verified: Tensor) -> None:
        """Records that an attack broke the images at `fallen` with these examples."""
        is_first = ~torch.stack(list(self.broken.values())).any(dim=0)[fallen]
        self.examples[fallen[is_first]] = verified[is_first]
        self.broken[name][fallen] = True


@dataclass
class Position:
    """How far a security curve is. Between two batches, it can be stored and taken up again."""

    steps: list[Step] = field(default_factory=list)
    """Up to the budget that is being attacked."""
    stages_done: int = 0
    """Over all budgets. Each has a stage per PGD attack, and one for AutoAttack."""
    attacked: int = 0
    """The images before this one have been through the current stage."""
    known: dict[str, Tensor] = field(default_factory=dict)
    """`WatchedPgd`'s."""

    def state_dict(self) -> dict[str, Any]:
        steps = [vars(step) | {"ball": astuple(step.ball)} for step in self.steps]
        for step in steps[:-1]:
            del step["examples"]  # the last step's include them
        return vars(self) | {"steps": steps}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> "Position":
        def restored(saved: Mapping[str, Any]) -> Step:
            ball = Ball(Norm(saved["ball"][0]), saved["ball"][1])
            broken = {AttackName(name): mask.to(device) for name, mask in saved["broken"].items()}
            flags = saved["fired"].to(device), saved["unresolved"].to(device)
            return Step(ball, broken, *flags, saved["rejected"], examples)

        if not state["steps"]:
            return cls()
        examples = state["steps"][-1]["examples"].to(device)
        steps = list(map(restored, state["steps"]))
        known = {name: values.to(device) for name, values in state["known"].items()}
        return cls(steps, state["stages_done"], state["attacked"], known)


def security_curve(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    balls: Sequence[Ball],
    attacks: Sequence[AttackName],
    seed: int = 0,
    suite: Sequence[Pgd] = PGD_SUITE,
    position: Position | None = None,
    on_batch: Callable[[], None] = lambda: None,
) -> Iterator[Step]:
    """The security evaluation curve: a step at budget 0, and one per ball, from small to large.

    The error at a budget is the share of images that are `broken`, as in Chen et al.,
    "Over-parameterization and Adversarial Robustness in Neural Networks". PGD runs unless its
    `suite` is empty. Each attack goes on with the images that it has itself left standing. The work
    starts at `position`, which is up to date whenever `on_batch` is called.
    """
    model.eval()
    position = position or Position()
    steps, everything = position.steps, torch.arange(len(images), device=images.device)
    if not steps:
        batches = everything.split(_BATCH)
        wrong = torch.cat([misclassified(model, images[rows], labels[rows]) for rows in batches])
        broken = dict.fromkeys((AttackName.PGD, *attacks), wrong)
        no_flags = wrong.new_zeros((len(images), len(Indicator)))
        steps.append(Step(Ball(balls[0].norm, 0.0), broken, no_flags, no_flags, 0, images))
    yield steps[0]
    watched = WatchedPgd(model, images, labels, position.known)

    def standing(stage: int, mask: Tensor) -> Iterator[Tensor]:
        """The batches that this stage still has to attack."""
        if stage < position.stages_done:
            return
        left = everything[~mask & (everything >= position.attacked)]
        for chosen in filter(len, left.split(_BATCH)):
            yield chosen
            position.attacked = int(chosen[-1]) + 1
            on_batch()
        position.stages_done, position.attacked = stage + 1, 0

    stages = count()
    for number, ball in enumerate(balls, start=1):
        if number == len(steps):
            steps.append(steps[-1].following(ball))
        step = steps[number]
        for attack in suite:
            for chosen in standing(next(stages), step.broken[AttackName.PGD]):
                result = watched.attack(attack, chosen, ball)
                step.accept(AttackName.PGD, chosen[result.broken], result.examples[result.broken])
                step.fired[chosen] |= result.fired
                step.unresolved[chosen] |= result.unresolved
        step.unresolved[step.broken[AttackName.PGD]] = False
        skipped = torch.ones_like(labels, dtype=torch.bool)
        for chosen in standing(next(stages), step.broken.get(AttackName.AUTOATTACK, skipped)):
            originals = images[chosen]
            candidates = autoattack(model, originals, labels[chosen], ball, seed)
            holds = adversarial(model, candidates, originals, labels[chosen], ball)
            step.accept(AttackName.AUTOATTACK, chosen[holds], candidates[holds])
            step.rejected += int(((candidates != originals).flatten(1).any(dim=1) & ~holds).sum())
        yield step
