from dataclasses import replace

import numpy as np
import pytest

from study.sca.comparison import tn_interval
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.classical import CLASSICAL, Template
from study.sca.methods.dataset import Dataset
from study.sca.methods.regression import Regression, SharedFilter
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.scores import Score, confirmation_sets
from study.traces.formats import open_traces
from study.training.examples import BlockArray
from study.training.host import Host
from tests.builders import attack_on, log_softmax, random_fields, row


def split(traces, fields, target, profiling, sets):
    known, attacked = (
        {name: values[rows] for name, values in fields.items()}
        for rows in (slice(profiling), slice(profiling, None))
    )
    return Dataset(
        BlockArray([traces[:profiling]]),
        target.true_labels(known),
        target.classes,
        BlockArray([traces[profiling:]]),
        attack_on(attacked, target, sets),
    )


def hidden_under_shared_noise(leakage):
    """Sample 3 leaks. Sample 7 does not, and holds most of sample 3's noise."""
    rng, target = np.random.default_rng(0), AesTarget(leakage, 0)
    fields, traces = random_fields(rng, 6000), rng.normal(size=(6000, 12))
    weights = np.bitwise_count(AesTarget(Leakage.ID, 0).true_labels(fields))
    traces[:, [3, 7]] += rng.normal(0, 6, (6000, 1))
    traces[:, 3] -= weights
    traces[:, 9], traces[:, 10] = 5, traces[:, 0]
    return split(traces.astype(np.float32), fields, target, 4000, AttackSets(1, 2000, 600, 30))


def attack_classically(data, size, name):
    (method,) = (each for each in CLASSICAL if each.name == name)
    (result,) = method.run(data, size, Host())
    return result


@pytest.mark.parametrize("leakage", [Leakage.HW, Leakage.ID])
def test_the_template_cancels_shared_noise_and_nears_the_best_possible(leakage):
    data = hidden_under_shared_noise(leakage)
    template, correlation = (
        attack_classically(data, 4000, method).row for method in ("template", "correlation")
    )
    # What is left of the noise has a variance of about 2, as has the Hamming weight.
    assert template["val_pi"] == pytest.approx(np.log2(1 + 2 / 2) / 2, abs=0.06)
    assert 5 * template["tn"] < correlation["tn"] < 600


def test_the_correlation_attack_orders_guesses_as_pearsons_does():
    data = hidden_under_shared_noise(Leakage.HW)
    totals = attack_classically(data, 4000, "correlation").weights["totals.scores"][-1]
    sample = data.attack_inputs.blocks[0][:, 3]
    pearson = [-np.corrcoef(sample, guess)[0, 1] for guess in data.attack.hypotheses.T]
    assert np.argmax(pearson) == totals.argmax() == 0
    assert np.corrcoef(pearson, totals)[0, 1] > 0.98


@pytest.mark.parametrize("size", [10, 25])
@pytest.mark.parametrize("method", ["template", "correlation"])
def test_the_smallest_profiling_sets_give_a_row(size, method):
    result = attack_classically(hidden_under_shared_noise(Leakage.ID), size, method)
    assert result.row["status"] == "ok" and 1 <= result.row["ge"] <= 256


def test_the_interval_covers_the_tn_of_other_traces():
    target, sets = AesTarget(Leakage.HW, 0), AttackSets(2, 1500, 750, 30)
    rows = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        attack = attack_on(random_fields(rng, sets.total), target, sets)
        prior = class_log_prior(attack.labels, 9)
        observed = attack.labels + rng.normal(0, 6, sets.total)
        outputs = log_softmax(prior - (observed[:, None] - np.arange(9)) ** 2 / 72)
        rows.append(row(attack_traces=750) | attack.evaluate(outputs, prior).columns)
    typical = np.median([confirmation_sets(each, Score.LIKELIHOOD).tn for each in rows])
    intervals = np.array([tn_interval(each, Score.LIKELIHOOD) for each in rows])
    assert ((intervals[:, 0] <= typical) & (typical <= intervals[:, 1])).sum() >= 36
    assert np.median(intervals[:, 1] / intervals[:, 0]) < 3


@pytest.mark.parametrize(("byte", "known"), [(5, 445), (8, 3461)])
def test_the_template_matches_the_known_figures_on_real_traces(real_data, byte, known):
    group = open_traces(real_data / "traces/fpga_em.npz", {}).profiling
    traces, sets = np.concatenate(list(group.blocks())), AttackSets(1, 5000, 5000)
    data = split(traces, group.fields, AesTarget(Leakage.HD, byte), 15_000, sets)
    # An attack that needs far fewer traces has probably seen the key.
    assert 0.5 * known <= attack_classically(data, 15_000, "template").row["tn"] <= 1.2 * known


def test_regression_learns_signed_bit_weights_from_too_few_traces_for_a_template():
    rng, target = np.random.default_rng(0), AesTarget(Leakage.ID, 0)
    fields, traces = random_fields(rng, 2200), rng.normal(size=(2200, 10))
    traces[:, 3] += np.unpackbits(target.true_labels(fields)[:, None], axis=1) @ ([1, -1] * 4)
    data = split(traces, fields, target, 200, AttackSets(1, 2000, 200, 10))
    regression, template = (
        each.run(data, 200, Host())[0].row for each in (Regression(), Template())
    )
    # The leak has a variance of 2, and the noise of 1.
    assert regression["val_pi"] == pytest.approx(np.log2(1 + 2) / 2, abs=0.08)
    assert template["val_pi"] < regression["val_pi"] / 2


def test_a_filter_from_all_bytes_learns_a_faint_shape_that_one_byte_cannot():
    rng, target = np.random.default_rng(0), AesTarget(Leakage.HD, 3)
    fields = random_fields(rng, 9000)
    weights = np.stack([AesTarget(Leakage.HD, byte).true_labels(fields) for byte in range(16)])
    shape = rng.choice([-0.02, 0.02], 200)
    traces = rng.normal(size=(9000, 200)) + np.outer(weights.sum(0), shape)
    data = split(traces, fields, target, 3000, AttackSets(1, 6000, 600, 5))
    data = replace(data, siblings=np.delete(weights, 3, axis=0).sum(0)[:3000])
    shared, template = (
        each.run(data, 3000, Host())[0].row for each in (SharedFilter(), Template())
    )
    ideal = np.corrcoef(traces[3000:] @ shape, weights[3, 3000:])[0, 1]
    assert shared["val_pi"] == pytest.approx(-np.log2(1 - ideal**2) / 2, rel=0.15)
    assert template["val_pi"] < 0.8 * shared["val_pi"]
