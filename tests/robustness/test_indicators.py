"""Each indicator fires on a model or an attack that is built to fail its way."""

import pytest
import torch
from torch import nn

from study.robustness.attacks.indicators import WatchedPgd
from study.robustness.attacks.pgd import Loss, Pgd
from study.robustness.attacks.threat import Ball
from study.robustness.terms import Indicator, Norm
from tests.robustness.models import small_cnn, tensors

BALL = Ball(Norm.L2, 0.45)


def attacked(model, attack, rounds=3, ball=BALL, count=40):
    """On images that the sound model gets right."""
    images, labels = tensors(count)
    right = (small_cnn()(images).argmax(dim=1) == labels).nonzero()[:, 0]
    torch.manual_seed(0)
    return WatchedPgd(model, images, labels).attack(attack, right, ball, rounds)


def names(flags):
    return {name for name, fires in zip(Indicator, flags.any(dim=0), strict=True) if fires}


@pytest.fixture(scope="module")
def sound():
    outcome = attacked(small_cnn(), Pgd())
    assert 5 < outcome.broken.sum() < len(outcome.broken) - 5
    return outcome


def assert_mended(outcome, indicator, sound):
    assert indicator in names(outcome.fired) and not names(outcome.unresolved)
    assert outcome.broken.sum() >= sound.broken.sum() - 1


def test_none_fires_on_a_sound_attack(sound):
    assert not names(sound.fired)


def test_a_saturated_cross_entropy_has_no_gradient_and_the_margin_mends_it(sound):
    def saturated(images):
        return 1000 * small_cnn()(images)

    attack = Pgd(Loss.CROSS_ENTROPY)
    assert attacked(saturated, attack, rounds=0).broken.sum() < 3
    assert_mended(attacked(saturated, attack), Indicator.UNAVAILABLE_GRADIENTS, sound)


@pytest.mark.parametrize("mask", [lambda x: (255 * x).round() / 255, torch.Tensor.detach])
def test_a_gradient_that_no_loss_has_leaves_every_image_unresolved(mask):
    outcome = attacked(lambda images: small_cnn()(mask(images)), Pgd(steps=20))
    assert not outcome.broken.any() and outcome.unresolved[:, 0].all()


def test_an_image_at_which_every_relu_is_off_is_still_broken():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 1), nn.ReLU(), nn.Linear(1, 2))
    values = ([[1.0] * 4], [-2.2], [[0.0], [10.0]], [1.0, 0.0])
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.data = torch.tensor(value)
    watched = WatchedPgd(model, torch.full((1, 1, 2, 2), 0.5), torch.tensor([0]))
    near, far = (watched.attack(Pgd(), torch.tensor([0]), Ball(Norm.L2, r)) for r in (0.14, 0.16))
    assert Indicator.UNAVAILABLE_GRADIENTS in names(far.fired)
    assert far.broken and not near.broken


def test_a_noisy_model_is_unstable_and_averaged_gradients_mend_it():
    def rough(images):
        """The sound model, under a ripple that is too fine to change its decisions much."""
        return small_cnn()(images + 0.04 * torch.sin(3000 * images))

    plain, mended = (
        attacked(rough, Pgd(steps=25, step=0.04), rounds, count=16) for rounds in (0, 1)
    )
    assert Indicator.UNSTABLE_PREDICTIONS in names(plain.fired)
    position = list(Indicator).index(Indicator.UNSTABLE_PREDICTIONS)
    assert mended.unresolved[:, position].sum() < plain.unresolved[:, position].sum()


def test_returning_the_last_iterate_is_a_silent_success():
    def fooled_in_a_band(images):
        distance = (images.mean((1, 2, 3)) - 0.54).abs()
        return torch.stack([distance, torch.full_like(distance, 0.015)], dim=1)

    watched = WatchedPgd(fooled_in_a_band, torch.full((1, 1, 2, 2), 0.5), torch.tensor([0]))
    # It steps between 0.5 + 0.045 and 0.5, and ends on the second.
    attack, ball = Pgd(keep_best=False, step=0.045), Ball(Norm.LINF, 0.1)
    plain, mended = (watched.attack(attack, torch.tensor([0]), ball, rounds) for rounds in (0, 1))
    assert Indicator.SILENT_SUCCESS in names(plain.fired) and not plain.broken and mended.broken


def test_a_step_of_a_thousandth_is_caught_on_every_failure_and_mended(sound):
    plain = attacked(small_cnn(), Pgd(step=1e-3), rounds=0)
    position = list(Indicator).index(Indicator.INCOMPLETE_OPTIMIZATION)
    assert plain.broken.sum() < sound.broken.sum() / 2
    assert torch.equal(plain.fired[:, position], ~plain.broken)
    assert_mended(attacked(small_cnn(), Pgd(step=1e-3)), Indicator.INCOMPLETE_OPTIMIZATION, sound)


def test_a_surrogate_that_is_easier_to_fool_fails_to_transfer(sound):
    torch.manual_seed(0)
    extra = torch.randn(100, 4)

    def surrogate(images):
        return small_cnn()(images) + 5 * images.flatten(1) @ extra

    outcome = attacked(small_cnn(), Pgd(surrogate=surrogate))
    caught = outcome.fired[:, list(Indicator).index(Indicator.TRANSFER_FAILURE)]
    assert caught.sum() > 5 and not outcome.unresolved.any()
    assert torch.equal(outcome.broken[caught], sound.broken[caught]) and sound.broken[caught].any()


def test_a_gradient_that_points_away_fails_without_any_bound():
    def misleading(images):
        return small_cnn()(2 * images.detach() - images)

    outcome = attacked(misleading, Pgd(steps=20))
    assert Indicator.UNCONSTRAINED_FAILURE in names(outcome.unresolved)
    assert Indicator.UNAVAILABLE_GRADIENTS not in names(outcome.fired)
