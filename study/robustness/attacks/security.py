"""Attacks a model at growing budgets, and records where each image falls."""

from collections.abc import Callable, Iterator, Sequence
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


@dataclass(frozen=True)
class Step:
    """The state after one budget. Tensors have a row per image."""

    ball: Ball
    broken: dict[AttackName, Tensor]
    """At this budget or a smaller one."""
    fired: Tensor
    """A column per indicator."""
    unresolved: Tensor
    rejected: int
    """Examples that AutoAttack returned and that failed the check."""
    examples: Tensor
    """The first that broke each image, or else the image."""


def security_curve(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    balls: Sequence[Ball],
    attacks: Sequence[AttackName],
    seed: int = 0,
    suite: Sequence[Pgd] = PGD_SUITE,
) -> Iterator[Step]:
    """A step at budget 0, and one per ball, from small to large. PGD always runs.

    Each attack goes on with the images that it has itself left standing.
    """
    model.eval()
    everything = torch.arange(len(images), device=images.device)
    wrong = torch.cat(
        [misclassified(model, images[i], labels[i]) for i in everything.split(_BATCH)]
    )
    broken = dict.fromkeys((AttackName.PGD, *attacks), wrong)
    no_flags = wrong.new_zeros((len(images), len(Indicator)))
    step = Step(Ball(balls[0].norm, 0.0), broken, no_flags, no_flags, 0, images)
    yield step
    watched = WatchedPgd(model, images, labels)

    def standing(mask: Tensor) -> Sequence[Tensor]:
        return [chosen for chosen in everything[~mask].split(_BATCH) if len(chosen)]

    for ball in balls:
        broken = {name: mask.clone() for name, mask in step.broken.items()}
        fired, unresolved, examples = no_flags.clone(), no_flags.clone(), step.examples.clone()
        accept = _acceptor(broken, examples)
        for attack in suite:
            for chosen in standing(broken[AttackName.PGD]):
                outcome = watched.attack(attack, chosen, ball)
                accept(AttackName.PGD, chosen[outcome.broken], outcome.examples[outcome.broken])
                fired[chosen] |= outcome.fired
                unresolved[chosen] |= outcome.unresolved
        unresolved[broken[AttackName.PGD]] = False
        rejected = 0
        for chosen in standing(broken.get(AttackName.AUTOATTACK, torch.ones_like(wrong))):
            originals = images[chosen]
            candidates = autoattack(model, originals, labels[chosen], ball, seed)
            holds = adversarial(model, candidates, originals, labels[chosen], ball)
            accept(AttackName.AUTOATTACK, chosen[holds], candidates[holds])
            rejected += int(((candidates != originals).flatten(1).any(dim=1) & ~holds).sum())
        step = Step(ball, broken, fired, unresolved, rejected, examples)
        yield step


def _acceptor(
    broken: dict[AttackName, Tensor], examples: Tensor
) -> Callable[[AttackName, Tensor, Tensor], None]:
    def accept(name: AttackName, fallen: Tensor, verified: Tensor) -> None:
        is_first = ~torch.stack(list(broken.values())).any(dim=0)[fallen]
        examples[fallen[is_first]] = verified[is_first]
        broken[name][fallen] = True

    return accept
