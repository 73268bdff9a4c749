"""Why PGD may have failed on an image that can be broken, and what to try then.

The six indicators are those of Pintor et al., "Indicators of Attack Failure" (2022). Each is
tested on the images that the attack left standing, and fires here when:

- unavailable gradients: the first gradient is zero, or cannot be computed;
- unstable predictions: a little noise changes the margin by over 10% on average;
- silent success: an iterate fooled the model, and the result does not;
- incomplete optimization: the loss fell by over 5% of its range in the last ten steps;
- transfer failure: the result fools the surrogate, and not the model;
- unconstrained failure: the attack fails even without a budget.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from study.robustness.attacks.pgd import Loss, Pgd, Trajectory, default_step, noisy
from study.robustness.attacks.threat import Ball, Model, adversarial
from study.robustness.terms import Indicator

_MITIGATIONS = 3
"""Rounds of mending the attack and running it again."""
_STABILITY_DRAWS = 100
_UNSTABLE_ABOVE = 0.1
_LAST_STEPS = 10
_STILL_FALLING = 0.05
_FIRST_NOISE_DRAWS = 8


@dataclass(frozen=True)
class Outcome:
    """What an attack and its mitigations did, per image. Flags are shaped (images, indicators)."""

    examples: Tensor
    broken: Tensor
    fired: Tensor
    """The indicators that fired in any round."""
    unresolved: Tensor
    """Those that still fire after the last mitigation, on an image that stands."""


@dataclass(frozen=True)
class WatchedPgd:
    """Attacks some images at any budget, and mends the attack where an indicator fires."""

    model: Model
    images: Tensor
    labels: Tensor
    known: dict[str, Tensor] = field(default_factory=dict)
    """Per image, what does not depend on the budget. NaN until it is needed."""

    def attack(
        self, attack: Pgd, chosen: Tensor, ball: Ball, rounds: int = _MITIGATIONS
    ) -> Outcome:
        """Runs PGD, and runs it again, `mitigated`, for up to `rounds` where indicators fire.

        `chosen` holds indices of the images, and the outcome follows their order.
        """
        images, labels = self.images[chosen], self.labels[chosen]
        path = attack.run(self.model, images, labels, ball)
        examples = path.examples
        broken = adversarial(self.model, examples, images, labels, ball)
        fired = self._indicators(attack, path, chosen, ~broken, ball)
        unresolved = fired.clone()
        patterns = fired[fired.any(dim=1)].unique(dim=0) if rounds and fired.any() else ()
        for pattern, same in [(each, (fired == each).all(dim=1)) for each in patterns]:
            firing = {name for name, fires in zip(Indicator, pattern, strict=True) if fires}
            again = self.attack(mitigated(attack, firing, ball), chosen[same], ball, rounds - 1)
            examples[same], broken[same] = again.examples, again.broken
            unresolved[same] = again.unresolved
            fired[same] |= again.fired
        return Outcome(examples, broken, fired, unresolved)

    def _indicators(
        self, attack: Pgd, path: Trajectory, chosen: Tensor, failed: Tensor, ball: Ball
    ) -> Tensor:
        """Flags shaped (chosen, indicators). Only an image on which the attack `failed` has any."""
        flags = failed.new_zeros((len(chosen), len(Indicator)))
        if not failed.any():
            return flags
        standing = chosen[failed]
        # The mean of n draws varies √n times less than one.
        instability = self._instability(standing) / max(attack.noise_draws, 1) ** 0.5
        found = {
            Indicator.UNAVAILABLE_GRADIENTS: ~path.has_gradient[failed],
            Indicator.UNSTABLE_PREDICTIONS: instability > _UNSTABLE_ABOVE,
            Indicator.SILENT_SUCCESS: path.fooled_on_the_way[failed],
            Indicator.INCOMPLETE_OPTIMIZATION: _still_falling(path.losses[:, failed]),
            Indicator.TRANSFER_FAILURE: path.fooled_surrogate[failed],
            Indicator.UNCONSTRAINED_FAILURE: self._resists_any_budget(attack, standing, ball) > 0,
        }
        flags[failed] = torch.stack([found[name] for name in Indicator], dim=1)
        return flags

    @torch.no_grad()
    def _instability(self, chosen: Tensor) -> Tensor:
        """Per image, mean |margin(noisy image) − margin(image)| / |margin(image)|, over 100 draws.

        It takes the margin, since a cross-entropy near 0 changes by any factor on a sound model.
        """
        known, new = self._recall(Indicator.UNSTABLE_PREDICTIONS, chosen)
        if len(new):
            images, labels = self.images[new], self.labels[new]
            inputs = (noisy(images) for _ in range(_STABILITY_DRAWS))
            margins = torch.stack([Loss.MARGIN.of(self.model(each), labels) for each in inputs])
            clean = Loss.MARGIN.of(self.model(images), labels)
            known[new] = (margins - clean).abs().mean(dim=0) / clean.abs().clamp_min(1e-12)
        return known[chosen]

    def _resists_any_budget(self, attack: Pgd, chosen: Tensor, ball: Ball) -> Tensor:
        """Per image, 1 if the attack fails even when it may change the image at will, else 0."""
        known, new = self._recall((attack, ball.norm), chosen)
        if len(new):
            whole = ball.unbounded(self.images[0].numel())
            path = attack.run(self.model, self.images[new], self.labels[new], whole)
            known[new] = (~path.fooled_on_the_way).float()
        return known[chosen]

    def _recall(self, name: object, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The values under this name, and the chosen images that lack one."""
        known = self.known.setdefault(
            repr(name), self.images.new_full((len(self.images),), torch.nan)
        )
        return known, chosen[known[chosen].isnan()]


def mitigated(attack: Pgd, firing: set[Indicator], ball: Ball) -> Pgd:
    """The attack with the remedy for each indicator that fires."""
    if firing & {Indicator.UNAVAILABLE_GRADIENTS, Indicator.UNCONSTRAINED_FAILURE}:
        # In a narrow network, every ReLU of a layer can be off, and no loss has a gradient.
        attack = replace(attack, loss=Loss.MARGIN, leaky=True)
    if Indicator.UNSTABLE_PREDICTIONS in firing:
        attack = replace(attack, noise_draws=4 * attack.noise_draws or _FIRST_NOISE_DRAWS)
    if Indicator.SILENT_SUCCESS in firing:
        attack = replace(attack, keep_best=True)
    if firing & {Indicator.INCOMPLETE_OPTIMIZATION, Indicator.UNCONSTRAINED_FAILURE}:
        if attack.step and attack.step < default_step(ball):
            attack = replace(attack, step=None)
        elif Indicator.INCOMPLETE_OPTIMIZATION in firing:
            attack = replace(attack, steps=2 * attack.steps)
    if Indicator.TRANSFER_FAILURE in firing:
        attack = replace(attack, surrogate=None)
    return attack


def _still_falling(losses: Tensor) -> Tensor:
    """Per image, whether the last ten steps lowered the best loss by over 5% of the loss's range.

    `losses` is shaped (steps + 1, images).
    """
    lowest = losses.cummin(dim=0).values
    fall = lowest[max(len(lowest) - 1 - _LAST_STEPS, 0)] - lowest[-1]
    return fall > _STILL_FALLING * (losses.amax(dim=0) - lowest[-1])
