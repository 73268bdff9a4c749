"""What the likelihood score subtracts."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import special

from study.attack import load_model
from study.records.rows import StoredModel
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Dataset
from study.sca.methods.ensemble import Ensemble
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import own_log_prior
from study.training.examples import BlockArray
from study.training.host import Host
from tests.builders import attack_on, mlp, random_fields, train
from tests.studies import tiny_study

SIZE = 500
HARDLY_TRAINED = mlp(initializer="random_uniform", neurons=50, learning_rate=1e-4, epochs=20)


@pytest.fixture(scope="module")
def bits():
    """Two traces per class, in which each bit of the S-box output has a sample."""
    rng, target, sets = np.random.default_rng(0), AesTarget(Leakage.ID, 0), AttackSets(2, 800, 400)
    fields = random_fields(rng, SIZE), random_fields(rng, sets.total)
    labels = [target.true_labels(each) for each in fields]
    traces = [
        BlockArray([np.float32(np.unpackbits(y[:, None], 1) + rng.normal(0, 0.3, (len(y), 8)))])
        for y in labels
    ]
    return Dataset(traces[0], labels[0], 256, traces[1], attack_on(fields[1], target, sets))


@pytest.mark.parametrize("beta", [0.05, 0.4, 1.0])
def test_the_own_prior_follows_its_formula(beta):
    log_probs = special.log_softmax(np.random.default_rng(0).normal(0, 30, (50, 9)), axis=1)
    naive = special.softmax(beta * log_probs, axis=1).mean(axis=0) ** (1 / beta)
    found = own_log_prior(np.float32(log_probs), beta)
    np.testing.assert_allclose(found, np.log(naive / naive.sum()), atol=1e-3)


def test_a_network_that_has_not_learnt_the_class_frequencies_is_not_drowned_in_them(bits):
    own = train(bits, HARDLY_TRAINED, SIZE, 0).row
    counted = train(dataclasses.replace(bits, own_priors=False), HARDLY_TRAINED, SIZE, 0).row
    assert counted["ge"] > 30 and own["tn"] < 200
    assert own["tn_posterior"] == counted["tn_posterior"] and own["lead"] == counted["lead"]


def test_an_overconfident_network_gains_too(bits):
    memorising = mlp(dense_layers=1, neurons=32, learning_rate=0.02, epochs=150)
    own = train(bits, memorising, SIZE, 0).row
    counted = train(dataclasses.replace(bits, own_priors=False), memorising, SIZE, 0).row
    assert own["train_accuracy"] > 0.95 and own["tn"] < counted["tn"]


def test_an_ensemble_of_hardly_trained_networks_is_no_worse_than_its_members(bits):
    members = {str(seed): train(bits, HARDLY_TRAINED, SIZE, seed) for seed in range(3)}
    stored = {name: StoredModel(each.description, each.weights) for name, each in members.items()}
    (together,) = Ensemble(stored).run(bits, SIZE, Host())
    best = min(each.row["tn"] for each in members.values())
    assert together.row["tn"] < best and together.row["tn_posterior"] < 2 * best


def test_a_run_from_before_own_priors_goes_on_with_class_frequencies(tmp_path):
    def are_frequencies(run, size):
        files = run.folder.glob(f"models/*/*model0-*size{size}.safetensors")
        counts = [np.exp(load_model(each).log_prior) * (size + 9) for each in files]
        return {np.allclose(each, each.round(), atol=1e-3) for each in counts}

    options = {"models": 1, "attack_sets": 1, "attack_traces": 100}
    run, _ = tiny_study(tmp_path, "hd", sizes=(300,), **options)
    assert are_frequencies(run, 300) == {False}
    manifest = run.manifest()
    del manifest["own_priors"]
    (run.folder / "study.json").write_text(json.dumps(manifest))
    for size in (400, 500):
        run, _ = tiny_study(tmp_path, "hd", sizes=(size,), **options)
        assert are_frequencies(run, size) == {True}
