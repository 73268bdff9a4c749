import csv
import sys

import pytest
import torch
from torch import nn

from study.robustness.attacks import security
from study.robustness.attacks.autoattack import autoattack
from study.robustness.attacks.pgd import Pgd
from study.robustness.attacks.security import security_curve
from study.robustness.attacks.threat import Ball, adversarial
from study.robustness.examples import ImageExamples
from study.robustness.networks import build_network
from study.robustness.planning.space import load_width_space
from study.robustness.terms import AttackName, Norm
from study.training.examples import BlockArray
from study.training.weights import count_parameters
from tests.robustness.models import small_cnn, tensors

PGD, AUTOATTACK = AttackName


def test_the_spaces_have_the_papers_widths_budgets_and_parameter_counts(paper_tables):
    with (paper_tables / "robustness_curves.csv").open() as file:
        lines = list(csv.DictReader(file))
    theirs = {(e["space"], int(e["width"]), int(e["params"]), float(e["epsilon"])) for e in lines}
    ours = set()
    for name, channels in (("mnist_cnn", 1), ("mnist_fc", 1), ("cifar_resnet", 3)):
        space = load_width_space(name)
        for width in space.widths:
            with torch.device("meta"):
                network = build_network(space.network, width, (channels, 28, 28), 10)
            ours |= {(name, width, count_parameters(network), e) for e in (0, *space.l2_budgets)}
    assert ours == theirs and len({each[:3] for each in ours}) == 30


@pytest.mark.parametrize("norm", Norm)
@pytest.mark.parametrize("seed", range(5))
def test_pgd_reaches_the_exact_distance_on_a_linear_model(norm, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(100, 2))
    image = 0.45 + 0.1 * torch.rand(1, 1, 10, 10)
    logits, normal = model(image)[0].detach(), model[1].weight.detach().diff(dim=0)
    distance = float(logits.diff().abs() / normal.norm(2 if norm is Norm.L2 else 1))
    balls = [Ball(norm, factor * distance) for factor in (0.999, 1.001)]
    steps = security_curve(model, image, logits.argmax()[None], balls, [])
    assert [bool(step.broken[PGD]) for step in steps] == [False, False, True]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("norm", "radius"), [("l2", 0.3), ("l2", 0.45), ("linf", 0.05)])
def test_pgd_is_no_weaker_than_foolboxs(norm, radius):
    import foolbox

    images, labels = tensors(200)
    kind = foolbox.attacks.L2PGD if norm == "l2" else foolbox.attacks.LinfPGD
    torch.manual_seed(0)
    rival = foolbox.PyTorchModel(small_cnn(), (0, 1), device="cpu")
    theirs = kind(rel_stepsize=0.025, steps=100)(rival, images, labels, epsilons=radius)[2].sum()
    *_, last = security_curve(small_cnn(), images, labels, [Ball(Norm(norm), radius)], [])
    assert 20 < theirs <= last.broken[PGD].sum() < 190


@pytest.mark.parametrize("shape", [(8, 8), (12, 12), (28, 20)])
def test_autoattack_takes_sizes_that_the_librarys_square_does_not(shape, brief_autoattack):
    # Every attack of the suite has to fail before Square starts, and need not try hard.
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1], 4)).eval()
    images = torch.rand(2, 1, *shape)
    balls = [Ball(Norm.L2, radius) for radius in (1e-5, 5.0)]
    steps = security_curve(model, images, model(images).argmax(1), balls, [AttackName.AUTOATTACK])
    assert [int(step.broken[AttackName.AUTOATTACK].sum()) for step in steps] == [0, 0, 2]


def test_the_check_refuses_a_wrong_norm_range_or_label():
    model, (images, labels), ball = small_cnn(), tensors(40), Ball(Norm.L2, 2.0)
    examples = Pgd().run(model, images, labels, ball).examples
    assert adversarial(model, examples, images, labels, ball).all()
    right = model(images).argmax(dim=1) == labels
    assert right.sum() > 30
    assert not adversarial(model, examples, images, labels, Ball(Norm.L2, 0.01))[right].any()
    assert not adversarial(model, images, images, labels, ball)[right].any()
    for pixel in (-1e-4, 1.0001, torch.nan):
        examples[:, 0, 0, 0] = pixel
        assert not adversarial(model, examples, images, labels, Ball(Norm.L2, 9.0)).any()


def test_only_standing_images_are_attacked_and_a_cheating_attack_counts_for_nothing(monkeypatch):
    model, (images, labels), asked = small_cnn(), tensors(60), []

    def cheat(model, originals, classes, ball, seed):
        """Honest on every other image, and far outside the ball on the rest."""
        asked.append(len(originals))
        candidates = Pgd().run(model, originals, classes, Ball(ball.norm, 9.0)).examples
        candidates[::2] = Pgd().run(model, originals, classes, ball).examples[::2]
        candidates[1::2, :, :3] = 1
        return candidates

    monkeypatch.setattr(security, "autoattack", cheat)
    balls = [Ball(Norm.L2, radius) for radius in (0.3, 0.6)]
    clean, first, second = security_curve(model.train(), images, labels, balls, [AUTOATTACK])
    assert not model.training
    for name in AttackName:
        assert torch.equal(clean.broken[name], model(images).argmax(dim=1) != labels)
        assert (first.broken[name] <= second.broken[name]).all()
    assert asked == [int((~step.broken[AUTOATTACK]).sum()) for step in (clean, first)]
    assert first.rejected >= asked[0] // 2
    assert clean.broken[PGD].sum() < first.broken[AUTOATTACK].sum() < first.broken[PGD].sum()
    fallen = second.broken[PGD] | second.broken[AUTOATTACK]
    assert torch.equal(adversarial(model, second.examples, images, labels, balls[1]), fallen)


@pytest.mark.parametrize("ball", [Ball(Norm.L2, 1.5), Ball(Norm.LINF, 0.2)])
def test_autoattack_breaks_four_classes_and_leaves_global_state_alone(ball):
    images, labels = tensors(8)
    state, before, tracer = torch.get_rng_state(), sys.gettrace(), lambda *_: None
    model = small_cnn()
    torch.set_rng_state(state)
    sys.settrace(tracer)
    try:
        candidates = autoattack(model, images, labels, ball, 0)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert adversarial(model, candidates, images, labels, ball).all()
    assert torch.equal(state, torch.get_rng_state())


def test_training_crops_are_every_window_and_its_mirror_and_others_are_the_middle():
    image = torch.arange(2 * 25.0).view(1, 2, 5, 5)
    pixels, labels = BlockArray([image.repeat(400, 1, 1, 1).numpy()]), torch.zeros(400).numpy()
    random, middle = (
        next(
            ImageExamples(pixels, labels, image.device, 3, each).batches(
                torch.arange(400).numpy(), 400
            )
        )[0]
        for each in (True, False)
    )
    windows = [image[0, :, y : y + 3, x : x + 3] for y in range(3) for x in range(3)]
    expected = torch.stack(windows + [each.flip(2) for each in windows])
    assert torch.equal(random.unique(dim=0), expected.unique(dim=0))
    assert (middle == windows[4]).all()
