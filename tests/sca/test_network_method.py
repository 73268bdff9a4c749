import dataclasses
import math

import numpy as np
import pytest
import torch

from study.sca.intake.measurements import Measurements
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Dataset
from study.sca.metrics.attack_sets import AttackSets
from study.sca.simulator import Device, Simulator
from study.traces.formats import open_traces
from study.training.examples import BlockArray
from study.training.regularizers import REGULARIZERS, Dropout
from tests.builders import attack_on, dataset, mlp, train


def without_time(result):
    return {name: value for name, value in result.row.items() if name != "seconds"}


@pytest.fixture(scope="module")
def data():
    return dataset()


def test_a_training_recovers_the_key_and_keeps_its_curves(data):
    seen = []
    result = train(data, mlp(epochs=8), 2000, 0, on_epoch=seen.append)
    assert result.row["status"] == "ok" and result.row["tn"] < 100 and result.row["lead"] > 5
    assert [epoch["val_ge"] is not None for epoch in seen] == [False, True] * 4
    assert result.curves["epochs"]["train_loss"] == [epoch["train_loss"] for epoch in seen]
    assert result.curves["attack"]["traces"][-1] == 200
    assert result.curves["attack"]["ge"][-1] == pytest.approx(result.row["ge"], abs=1e-3)


def test_the_seed_alone_decides_the_row(data):
    first = train(data, mlp(Dropout()), 1000, 1)
    torch.manual_seed(99)
    state = torch.get_rng_state()
    assert without_time(train(data, mlp(Dropout()), 1000, 1)) == without_time(first)
    assert torch.equal(torch.get_rng_state(), state)
    assert without_time(train(data, mlp(Dropout()), 1000, 2)) != without_time(first)


@pytest.mark.parametrize("name", REGULARIZERS)
def test_every_size_and_regularizer_starts_from_the_same_weights(data, name):
    def start(regularizer, size):
        weights = train(data, mlp(regularizer, learning_rate=0.0, epochs=1), size, 5).weights
        return np.concatenate([each.ravel() for each in weights.values() if each.ndim == 2])

    assert (start(REGULARIZERS[name](), 300) == start(None, 1000)).all()


def test_traces_beyond_the_size_and_confirmation_sets_steer_nothing(data):
    (profiling,), (attack,) = (each.blocks for each in (data.profiling, data.attack_inputs))
    profiling, attack = profiling.copy(), attack.copy()
    profiling[1000:], attack[400:] = 100, -attack[400:]
    altered = Dataset(
        BlockArray([profiling]), data.profiling_labels, 9, BlockArray([attack]), data.attack
    )
    configuration = mlp(REGULARIZERS["early_stopping"](1), epochs=4)
    ours, theirs = (train(each, configuration, 1000, 0) for each in (data, altered))
    assert ours.curves["epochs"] == theirs.curves["epochs"]
    for name in ("train_loss", "val_loss", "val_accuracy", "val_pi", "halfway_pi"):
        assert ours.row[name] == theirs.row[name]
    assert ours.row["set_ge"][0] == theirs.row["set_ge"][0]
    assert ours.row["set_ge"][1] < theirs.row["set_ge"][1]


def test_accuracy_is_in_evaluation_mode_beside_the_running_one():
    row = train(dataset(noise=0.2), mlp(Dropout(), epochs=10), 2000, 0).row
    assert row["train_accuracy"] > row["running_accuracy"] + 0.1


def test_divergence_stops_the_training_and_recovers_nothing(data):
    result = train(data, mlp(learning_rate=1e30, epochs=50), 1000, 0)
    row = result.row
    assert (row["status"], row["ge"], row["tn"], row["epochs_trained"]) == (
        "diverged",
        128.5,
        None,
        1,
    )
    assert not result.weights


def test_a_network_that_ignores_its_input_is_collapsed(data):
    dead = mlp(
        dense_layers=8,
        neurons=10,
        activation="relu",
        initializer="random_uniform",
        learning_rate=1e-5,
    )
    row = train(data, dead, 1000, 0).row
    assert (row["status"], row["ge"], row["ge_posterior"]) == ("collapsed", 128.5, 128.5)


def test_a_pruned_training_has_no_attack_results(data):
    row = train(data, mlp(epochs=6), 1000, 0, prune_below=math.inf).row
    assert (row["status"], row["epochs_trained"]) == ("pruned", 3)
    assert "ge" not in row and row["halfway_pi"] > 0


def test_masking_hides_the_first_order_but_not_from_a_network():
    source = Simulator(Device.MASKED, 3, 0.3).source(50_000, 1).profiling
    traces = np.concatenate(list(source.blocks())).astype(float)
    weights = AesTarget(Leakage.HW, 3).true_labels(source.fields)
    assert max(abs(np.corrcoef(sample, weights)[0, 1]) for sample in traces.T) < 4 / 50_000**0.5
    assert np.corrcoef(traces[:, 4] * traces[:, 12], weights)[0, 1] < -0.25
    assert train(dataset(Leakage.HW, 5000, 0.3), mlp(epochs=6), 5000, 0).row["ge"] < 2


def test_a_longer_simulation_starts_with_the_shorter_one():
    short, long = (
        Simulator(Device.HARDWARE, 0, 1.0).source(count, 10).profiling for count in (5000, 9000)
    )
    assert (
        next(short.blocks()) == np.concatenate(list(long.read(0, 5000, 777, slice(None))))
    ).all()
    assert (short.fields["key"] == long.fields["key"][:5000]).all()


def test_a_small_mlp_on_real_fpga_traces_is_weak_but_working(real_data):
    target, sets = AesTarget(Leakage.HD, 5), AttackSets(1, 5000, 5000)
    group = open_traces(real_data / "traces/fpga_em.npz").profiling
    split = Measurements(group.part(0, 15_000), group.part(15_000, 20_000), sets)
    data = Dataset(
        BlockArray(list(split.profiling.blocks())),
        target.true_labels(split.profiling.fields),
        9,
        BlockArray(list(split.attack.blocks())),
        attack_on(split.attack.fields, target, sets),
    )
    small = mlp(
        dense_layers=1, neurons=10, activation="selu", learning_rate=1e-3, batch_size=200, epochs=20
    )
    row = train(data, small, 15_000, 0).row
    assert split.attack_key_byte(target) == 0xD6
    assert row["status"] == "ok" and row["tn"] < 1500 and row["lead"] > 5


@pytest.mark.parametrize(("group", "place"), [("profiling", 0), ("attack_inputs", 500)])
def test_one_glitched_trace_does_not_hide_a_leak(data, group, place):
    traces = getattr(data, group).blocks[0].astype(np.float32)
    traces[place] = 1e6
    glitched = dataclasses.replace(data, **{group: BlockArray([traces])})
    clean, row = (train(each, mlp(epochs=6), 2000, 0).row for each in (data, glitched))
    assert row["tn"] < 1.5 * clean["tn"] and row["lead"] > 0.8 * clean["lead"]


def test_a_second_device_with_another_gain_and_offset_is_broken_too(data):
    other = dataclasses.replace(
        data, attack_inputs=BlockArray([0.3 * data.attack_inputs.blocks[0] + 500])
    )
    assert train(other, mlp(epochs=6), 2000, 0).row["tn"] is None
    assert (
        train(dataclasses.replace(other, second_device=True), mlp(epochs=6), 2000, 0).row["tn"]
        < 100
    )
