"""The published networks, and the parts that space files have for their sake."""

import math
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from study.attack.saved import SavedModel
from study.records.rows import StoredModel
from study.runner.execution import execute
from study.sca.methods.ensemble import Ensemble
from study.sca.metrics.attack_sets import AttackSets
from study.sca.networks.configuration import Configuration
from study.sca.planning.space_file import load_space
from study.sca.records import SideChannelRun
from study.studies import make_request, plan_study
from study.training.devices import CPU
from study.training.examples import BlockArray, Scaler
from study.training.host import Host
from study.training.regularizers import BatchNorm
from tests.builders import dataset, mlp, train
from tests.studies import JobCounter

# Samples, Keras's count; epochs, batch, rate and schedule.
PUBLISHED = {
    "zaid_ascad": (700, 16_960, (50, 50, 5e-3, "one_cycle")),
    "zaid_aes_hd": (1250, 3_282, (20, 256, 1e-3, "constant")),
    "wouters_ascad": (700, 6_436, (50, 50, 5e-3, "one_cycle")),
    "wouters_desync": (700, 42_652, (50, 50, 5e-3, "one_cycle")),
    "perin_ascad": (1400, 87_632, (100, 300, 1e-3, "constant")),
}


def preset(name):
    space = load_space(name)
    return Configuration(space.draw_random(0, 0) | {"epochs": space.epochs})


def layers(network, kinds):
    return [each for each in network.modules() if isinstance(each, kinds)]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_preset_has_the_published_size_and_recipe(name):
    (samples, count, expected), recipe = PUBLISHED[name], preset(name).recipe
    network = preset(name).build(samples, 256)
    running = sum(2 * each.num_features for each in layers(network, nn.BatchNorm1d))
    assert sum(each.numel() for each in network.parameters()) + running == count
    assert (recipe.epochs, recipe.batch_size, recipe.learning_rate, recipe.schedule) == expected
    assert recipe.optimizer == "adam" and load_space(name).is_one_model


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("zaid_ascad", "Convolution SELU BlockNorm AveragePool Dense SELU Dense SELU Dense"),
        ("wouters_ascad", "AveragePool Dense SELU Dense SELU Dense"),
        ("perin_ascad", "Convolution SELU MaxPool BlockNorm " * 3 + "Dense SELU Dense"),
    ],
)
def test_the_layers_run_in_the_published_order(name, expected):
    network, called = preset(name).build(700, 256), []
    for layer in network.modules():
        if not [*layer.children()] and not isinstance(layer, nn.Flatten | nn.Unflatten):
            layer.register_forward_hook(lambda own, *_: called.append(type(own).__name__))
    network(torch.randn(2, 700))
    assert [each.lstrip("_") for each in called] == expected.split()


def test_each_kind_of_layer_may_have_its_own_initialiser():
    *_, convolution, hidden, output = layers(
        preset("perin_ascad").build(1400, 256), (nn.Conv1d, nn.Linear)
    )
    limits = [6 / ((16 + 32) * 44), 6 / 32, 6 / (200 + 256)]
    found = [each.weight.square().max().item() for each in (convolution, hidden, output)]
    assert found == pytest.approx(limits, rel=0.01)


def test_the_batch_norm_remedy_still_adds_to_a_blocks_own():
    network = replace(preset("zaid_ascad"), regularizer=BatchNorm()).build(700, 256)
    assert [each.num_features for each in layers(network, nn.BatchNorm1d)] == [4, 1400, 10, 10]


@pytest.mark.parametrize(
    "name", [*PUBLISHED, "modern_hw", "modern_id", "modern_hd", "xor_id", "xor_last_hw"]
)
def test_a_shipped_space_trains_on_traces_of_any_length(name):
    space = load_space(name)
    for model, samples in enumerate((1, 7, 131)):
        data = dataset(space.leakage, 21, samples=samples, sets=AttackSets(1, 10, 5, 2))
        row = train(data, Configuration(space.draw_random(0, model) | {"epochs": 1}), 21, 0).row
        assert row["status"] in ("ok", "collapsed") and math.isfinite(row["train_loss"])


def test_pooling_before_the_first_layer_leaves_no_sample_out():
    pool = mlp(input_pool=2).build(5, 9)[0]
    assert pool(torch.tensor([[1.0, 3, 5, 9, 4]])).tolist() == [[2, 7, 4]]


def by_itself(traces):
    return (traces - traces.mean(axis=1, keepdims=True)) / traces.std(axis=1, keepdims=True)


def test_per_trace_scaling_sees_the_traces_before_the_scaler():
    rng = np.random.default_rng(0)
    traces = (20_000 + rng.normal(rng.normal(0, 30, 40), rng.uniform(2, 20, 40), (300, 40))).round()
    traces[:, 5] = 20_000
    scaler = Scaler.fit(BlockArray([traces]), 300)
    layer = mlp(input_scaling="per_trace").build(40, 9, scaler)[0]
    found = layer(torch.from_numpy(scaler.apply(traces)))
    np.testing.assert_allclose(found, by_itself(traces), atol=1e-4)


def test_per_trace_scaling_is_saved_and_shares_an_ensemble_with_other_networks():
    data = dataset()
    raw = data.attack_inputs.blocks[0]
    own, other = (train(data, mlp(input_scaling=s), 2000, 0) for s in ("per_trace", "per_sample"))
    stored = {
        name: StoredModel(description=each.description, arrays=each.weights)
        for name, each in (("a", own), ("b", other))
    }
    (together,) = Ensemble(stored).run(data, 2000, Host(CPU))
    usage = {"preprocessing": [{"step": "window", "start": 0, "stop": 16}], "stored_samples": 16}
    seen = []
    for result in (own, together):
        model = SavedModel.of(
            StoredModel(description=usage | result.description, arrays=result.weights)
        )
        first = layers(model.network, nn.Linear)[0]
        first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        model.predict(raw[:100])
    np.testing.assert_allclose(np.stack(seen), [by_itself(raw[:100])] * 2, atol=1e-4)
    assert own.weights["attribution"].argmax() in (7, 8)


def test_a_guided_study_trains_each_space_by_its_own_recipe_and_goes_on(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('extends = "wouters_desync"\nepochs = 2')
    lines = 'extends = "modern_id"\nepochs = 1\nconv_layers = 1\noptimizer = ["adam", "adamw"]'
    (search := tmp_path / "search.toml").write_text(lines)
    options = {"sizes": 50, "attack_sets": 1, "attack_traces": 10, "remedies": "none"}
    options |= {"space": [recipe, search], "search": "optuna", "out": tmp_path / "run"}
    with (
        mock.patch("study.sca.study.build_report"),
        mock.patch("study.engine.guided.RANDOM_MODELS", 2),
    ):
        for models in (2, 4):
            execute(
                make_request(**options, models=models, inline=True), plan_study, JobCounter(None)
            )
    rows = SideChannelRun(tmp_path / "run").rows().values()
    assert Counter((row["space"], row["epochs_trained"]) for row in rows) == {
        ("recipe", 2): 4,
        ("search", 1): 4,
    }
    for row in (row for row in rows if row["space"] == "search"):
        assert row["conv_stride_1"] == row["kernel_1"] // 2
        assert ("weight_decay" in row) == (row["optimizer"] == "adamw")
