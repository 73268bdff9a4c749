"""Each regularizer has the effect that it is known for."""

import numpy as np
import pytest
import torch

from study.sca.leakage import Leakage
from study.sca.methods.dataset import Dataset
from study.sca.metrics.attack_sets import AttackSets
from study.training import regularizers
from study.training.examples import BlockArray
from study.training.kernels.dropout import Dropout
from tests.builders import dataset, fit, mlp, train
from tests.training.test_fit import examples_of

MEMORISING = {"neurons": 100, "activation": "relu", "epochs": 40}


@pytest.fixture(scope="module")
def noisy():
    return dataset(profiling=500, noise=6.0, samples=40)


@pytest.fixture(scope="module")
def baseline(noisy):
    result = train(noisy, mlp(**MEMORISING), 500, 0)
    assert result.row["train_accuracy"] > 0.99 and result.row["val_loss"] > 4
    return result


def regularized(data, regularizer):
    return train(data, mlp(regularizer, **MEMORISING), 500, 0)


def weights(result):
    return np.concatenate(
        [
            each.ravel()
            for name, each in result.weights.items()
            if name.endswith(".weight") and each.ndim == 2
        ]
    )


@pytest.mark.parametrize("regularizer", [regularizers.Dropout(), regularizers.InputNoise(1.0)])
def test_noise_keeps_a_network_from_memorising(noisy, baseline, regularizer):
    row = regularized(noisy, regularizer).row
    assert row["train_loss"] > 10 * baseline.row["train_loss"]
    assert row["val_loss"] < 0.6 * baseline.row["val_loss"]


def test_dropout_follows_each_hidden_dense_layer_and_nothing_else():
    network = mlp(regularizers.Dropout(), dense_layers=2).build(8, 9)
    kinds = [type(layer).__name__ for layer in network.modules() if not list(layer.children())]
    assert kinds == ["Dense", "ELU", "Dropout", "Dense", "ELU", "Dropout", "Dense"]


@pytest.mark.parametrize("rate", [0.01, 0.5, 0.9])
def test_dropout_drops_as_torch_does_with_new_and_seeded_masks(rate):
    layer, inputs = Dropout(rate), torch.ones(1001, 333, requires_grad=True)

    def seeded(module):
        torch.manual_seed(0)
        return module(inputs), module(inputs)

    (first, second), (plain, _) = seeded(layer), seeded(torch.nn.Dropout(rate))
    assert first.unique().tolist() == pytest.approx(plain.unique().tolist(), rel=1e-3)
    dropped = first == 0
    assert dropped.float().mean() == pytest.approx(rate, abs=0.004)
    for others in (second == 0, dropped.roll(1, 0), dropped.roll(1, 1)):
        assert (dropped & others).float().mean() == pytest.approx(rate**2, abs=0.004)
    assert torch.equal(torch.autograd.grad(first.sum(), inputs)[0], first)
    assert torch.equal(seeded(layer)[0], first) and torch.equal(layer.eval()(inputs), inputs)


def test_l1_makes_weights_sparse_and_l2_makes_them_small(noisy, baseline):
    plain = weights(baseline)
    sparse, small = (
        weights(regularized(noisy, each)) for each in (regularizers.L1(1e-3), regularizers.L2(1e-3))
    )
    near_zero = [(abs(each) < 2e-3).mean() for each in (plain, small, sparse)]
    assert near_zero[2] > 0.5 and near_zero[2] > 2 * near_zero[1] and near_zero[0] < 0.05
    assert np.square(small).sum() < 0.6 * np.square(plain).sum()


def test_batch_norm_revives_a_deep_narrow_network():
    deep = {
        "dense_layers": 8,
        "neurons": 10,
        "activation": "relu",
        "initializer": "random_uniform",
        "learning_rate": 1e-3,
        "epochs": 3,
    }
    data = dataset(noise=0.5)
    assert train(data, mlp(**deep), 2000, 0).row["status"] == "collapsed"
    assert train(data, mlp(regularizers.BatchNorm(), **deep), 2000, 0).row["ge"] < 2


def test_label_smoothing_caps_confidence_without_inflating_rare_classes(noisy, baseline):
    row = regularized(noisy, regularizers.LabelSmoothing(0.3)).row
    assert row["train_accuracy"] > 0.99 and 0.2 < row["train_loss"] < 0.4
    assert row["val_loss"] < 0.5 * baseline.row["val_loss"]
    labels = torch.tensor([0] * 9 + [1])
    logits = torch.tensor([0.9, 0.1]).log().requires_grad_()
    log_probs = logits.log_softmax(0).expand(10, 2)
    loss = torch.nn.functional.nll_loss(log_probs, labels)
    regularizers.LabelSmoothing(0.3).objective(loss, log_probs, labels, None).backward()
    assert logits.grad.abs().max() < 1e-6


def test_random_shifts_let_a_model_attack_misaligned_traces():
    data = dataset(Leakage.HD, noise=0.5, samples=40, sets=AttackSets(1, 600, 300, 10))
    late = BlockArray([np.roll(data.attack_inputs.blocks[0], 7, axis=1)])
    shifted = Dataset(data.profiling, data.profiling_labels, 9, late, data.attack)
    plain, robust = (
        train(shifted, mlp(each, epochs=10), 2000, 0).row
        for each in (None, regularizers.RandomShift(8))
    )
    assert robust["val_pi"] > 0.3 > 3 * plain["val_pi"]


def test_early_stopping_ends_early_with_the_best_weights(noisy, baseline):
    result = regularized(noisy, regularizers.EarlyStopping(3))
    losses = result.curves["epochs"]["val_loss"]
    assert result.row["epochs_trained"] < 15
    assert result.row["val_loss"] == pytest.approx(losses[-4])
    assert result.row["val_loss"] < 0.5 * baseline.row["val_loss"]


@pytest.mark.parametrize("name", regularizers.REGULARIZERS)
def test_every_variant_sees_its_baselines_data_order(name):
    def order(regularizer):
        examples, seen = examples_of(np.ones((50, 8)), np.zeros(50)), []
        batches = examples.batches
        examples.batches = lambda rows, size: seen.append(rows) or batches(rows, size)
        fit(mlp(regularizer), examples, 50, seed=3)
        return [row for rows in seen for row in rows if row < 45]

    baseline = order(None)
    assert sorted(baseline) == sorted(2 * [*range(45)]) and baseline[:45] != baseline[45:]
    assert order(regularizers.REGULARIZERS[name]()) == baseline
