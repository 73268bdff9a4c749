"""Attacks a model at growing budgets, and records where each image falls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from study.robustness.attacks.autoattack import autoattack
from study.robustness.attacks.indicators import WatchedPgd
from study.robustness.attacks.pgd import Loss, Pgd
from study.robustness.attacks.threat import Ball, adversarial, misclassified
from study.robustness.terms import AttackName, Indicator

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

    def accept(self, name: AttackName, fallen: Tensor, verified: Tensor) -> None:
        """Records that an attack broke the images at `fallen` with these examples."""
        is_first = ~torch.stack(list(self.broken.values())).any(dim=0)[fallen]
        self.examples[fallen[is_first]] = verified[is_first]
        self.broken[name][fallen] = True


def security_curve(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    balls: Sequence[Ball],
    attacks: Sequence[AttackName],
    seed: int = 0,
    suite: Sequence[Pgd] = PGD_SUITE,
) -> Iterator[Step]:
    """The security evaluation curve: a step at budget 0, and one per ball, from small to large.

    The error at a budget is the share of images that are `broken`, as in Chen et al.,
    "Over-parameterization and Adversarial Robustness in Neural Networks". PGD always runs. Each
    attack goes on with the images that it has itself left standing.
    """
    model.eval()
    everything = torch.arange(len(images), device=images.device)
    batches = everything.split(_BATCH)
    wrong = torch.cat([misclassified(model, images[rows], labels[rows]) for rows in batches])
    broken = dict.fromkeys((AttackName.PGD, *attacks), wrong)
    no_flags = wrong.new_zeros((len(images), len(Indicator)))
    step = Step(Ball(balls[0].norm, 0.0), broken, no_flags, no_flags, 0, images)
    yield step
    watched = WatchedPgd(model, images, labels)

    def standing(mask: Tensor) -> Sequence[Tensor]:
        return [chosen for chosen in everything[~mask].split(_BATCH) if len(chosen)]

    for ball in balls:
        broken = {name: mask.clone() for name, mask in step.broken.items()}
        step = Step(ball, broken, no_flags.clone(), no_flags.clone(), 0, step.examples.clone())
        for attack in suite:
            for chosen in standing(broken[AttackName.PGD]):
                result = watched.attack(attack, chosen, ball)
                step.accept(AttackName.PGD, chosen[result.broken], result.examples[result.broken])
                step.fired[chosen] |= result.fired
                step.unresolved[chosen] |= result.unresolved
        step.unresolved[broken[AttackName.PGD]] = False
        for chosen in standing(broken.get(AttackName.AUTOATTACK, torch.ones_like(wrong))):
            originals = images[chosen]
            candidates = autoattack(model, originals, labels[chosen], ball, seed)
            holds = adversarial(model, candidates, originals, labels[chosen], ball)
            step.accept(AttackName.AUTOATTACK, chosen[holds], candidates[holds])
            step.rejected += int(((candidates != originals).flatten(1).any(dim=1) & ~holds).sum())
        yield step
