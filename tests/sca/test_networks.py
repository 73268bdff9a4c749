import csv
import math

import numpy as np
import pytest
import torch

from study.sca.metrics.attack_sets import AttackSets
from study.sca.networks.architecture import (
    Activation,
    Architecture,
    ConvBlock,
    Initializer,
    Padding,
    Pooling,
)
from study.sca.networks.configuration import Configuration
from study.sca.networks.families import build_network
from study.sca.planning.space_file import load_space
from study.training.weights import count_parameters
from tests.builders import PAPER_SPACES, dataset, mlp, train


def parameters(layers, neurons, classes):
    with torch.device("meta"):
        return count_parameters(mlp(dense_layers=layers, neurons=neurons).build(1400, classes))


def test_known_parameter_counts():
    assert [parameters(1, 10, 9), parameters(8, 20, 9), parameters(2, 40, 256)] == [
        14_109,
        31_149,
        68_176,
    ]


@pytest.mark.parametrize(("space", "classes"), [("mlp_hw", 9), ("mlp_id", 256)])
def test_the_space_holds_every_mlp_of_the_paper(paper_tables, space, classes):
    ranges = load_space(space).ranges
    ours = {
        parameters(layers, neurons, classes)
        for layers in ranges["dense_layers"]
        for neurons in ranges["neurons"]
    }
    with (paper_tables / "ascad_tables.csv").open() as file:
        theirs = {int(line["params"]) for line in csv.DictReader(file) if line["space"] == space}
    assert len(theirs) > 15 and theirs <= ours


def naive_windows(length, size, stride, padding):
    """The input positions under each output, by TensorFlow's documented rule."""
    outputs = math.ceil(length / stride)
    before = max((outputs - 1) * stride + size - length, 0) // 2
    if padding is Padding.VALID and size <= length:
        outputs, before = math.ceil((length - size + 1) / stride), 0
    return [
        [(tap, at) for tap in range(size) if 0 <= (at := output * stride + tap - before) < length]
        for output in range(outputs)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_block_equals_a_naive_one(seed):
    rng = np.random.default_rng(seed)
    length, kernel, stride, size, step = (
        int(rng.integers(1, most)) for most in (30, 21, 4, 11, 11)
    )
    pooling, padding = list(Pooling)[seed % 2], list(Padding)[seed // 2 % 2]
    blocks = (ConvBlock(1, kernel, pooling, size, step, stride),)
    architecture = Architecture(
        1, 5, Activation.ELU, Initializer.HE_UNIFORM, False, blocks, padding
    )
    network = build_network(architecture, length, 9)
    trace, taps = rng.normal(size=length), network[0].plain[1].weight.detach().numpy()[0, 0]
    convolved = np.array(
        [
            sum(taps[tap] * trace[at] for tap, at in window)
            for window in naive_windows(length, kernel, stride, padding)
        ]
    )
    activated = np.where(convolved > 0, convolved, np.expm1(convolved))
    pool = np.max if pooling is Pooling.MAX else np.mean
    expected = [
        pool([activated[at] for _, at in window])
        for window in naive_windows(len(activated), size, step, padding)
    ]
    actual = network[0](torch.tensor(trace[None], dtype=torch.float32))
    np.testing.assert_allclose(actual.detach()[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("initializer", "limit"),
    [
        ("random_uniform", 0.05),
        ("glorot_uniform", (6 / 400) ** 0.5),
        ("he_uniform", (6 / 300) ** 0.5),
    ],
)
def test_initialisers_have_keras_limits(initializer, limit):
    layer = mlp(initializer=initializer, neurons=100).build(300, 9)[0]
    assert layer.weight.abs().max().item() == pytest.approx(limit, rel=0.01)
    assert not layer.bias.any()


@pytest.mark.parametrize("name", PAPER_SPACES)
def test_any_draw_builds_and_trains(name):
    space = load_space(name)
    lengths = (1, 7, 130)
    data = [
        dataset(space.leakage, 21, samples=each, sets=AttackSets(1, 10, 5, 2)) for each in lengths
    ]
    for model in range(21):
        drawn = space.draw_random(0, model) | {"epochs": 1}
        if model % 2:
            drawn |= {"padding": "valid", "conv_stride": 3, "batch_norm": True, "batch_size": 10}
        row = train(data[model % 3], Configuration(drawn), 21, model).row
        assert row["status"] in ("ok", "collapsed") and math.isfinite(row["train_loss"]), drawn
