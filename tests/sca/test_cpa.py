"""The non-profiled correlation attack of a study."""

import math
import pickle

import numpy as np
import pytest

from study.sca.aes import SBOX
from study.sca.custom_target import CustomTarget
from study.sca.intake.measurements import Measurements
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.cpa import Cpa
from study.sca.methods.dataset import Dataset, Unprofiled
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.correlation import Pool, RunningCorrelation, rank_curve
from study.sca.metrics.correlation_lead import correlation_lead
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.metrics.ranking import traces_needed
from study.training.examples import BlockArray
from study.training.host import Host
from tests.captures import BYTE, KINDS, PROFILING, TRACES, capture, group_of

WEIGHT = AesTarget(Leakage.HW, BYTE)


def dataset(arrays, target=WEIGHT, split=PROFILING, choices=1):
    traces, fields = arrays["traces"], {k: v for k, v in arrays.items() if k != "traces"}
    whole, sets = group_of(traces, fields), AttackSets.fit(len(traces) - split, 1, None)
    measured = Measurements(whole.part(0, split), whole.part(split, whole.count), sets)
    unprofiled = pickle.loads(pickle.dumps(Unprofiled.of(measured, target, choices)))
    profiling, attack = BlockArray([traces[:split]]), BlockArray([traces[split:]])
    unused = EvaluationSet(sets, None, None, 0)
    return Dataset(profiling, None, target.classes, attack, unused, unprofiled=unprofiled)


def row_of(arrays, *arguments, **options):
    (result,) = Cpa().attack(dataset(arrays, *arguments, **options), 0, Host())
    return result.row


def pool_of(count, samples, leak, guesses=256):
    rng = np.random.default_rng(0)
    inputs = rng.integers(guesses, size=(count, 1))
    predictions = np.bitwise_count(SBOX[inputs ^ np.arange(guesses)]).astype(np.float32) - 4
    traces = rng.normal(size=(count, samples)).astype(np.float32)
    traces[:, 1] -= leak * predictions[:, 0]
    return Pool(count, samples, guesses, traces.__getitem__, predictions.__getitem__)


def naive_correlations(pool, rows):
    both = np.corrcoef(pool.traces(rows), pool.predictions(rows), rowvar=False)
    return both[: pool.samples, pool.samples :]


def test_running_correlations_are_pearsons():
    pool = pool_of(5000, 7, leak=0.3)
    running = RunningCorrelation(pool)
    for stop in (20, 300, 5000):
        running.add(np.arange(running.count, stop))
        expected = naive_correlations(pool, np.arange(stop))
        assert running.correlations() == pytest.approx(expected, abs=1e-5)
        assert running.peaks() == pytest.approx(abs(expected).max(axis=0), abs=1e-5)


def test_traces_needed_agree_with_whole_orders_ranked_after_every_trace():
    pool, rng = pool_of(2000, 4, leak=0.35, guesses=64), np.random.default_rng(1)
    counts, ranks = np.arange(1, 201)[:, None], []
    for _ in range(300):
        rows = rng.permutation(pool.count)[:200]
        x, h = pool.traces(rows)[:, :, None], pool.predictions(rows)[:, None]
        xx, hh, xh = (
            (a * b).cumsum(0) - a.cumsum(0) * b.cumsum(0) / counts[:, None]
            for a, b in ((x, x), (h, h), (x, h))
        )
        peaks = (xh**2 / np.maximum(xx * hh, 1e-9)).max(axis=1)
        ranks.append((peaks >= peaks[:, :1]).sum(axis=1))
    expected = traces_needed(np.mean(ranks, axis=0))
    found = [rank_curve(pool, 1.0, rng).traces_needed for _ in range(8)]
    assert np.mean(found) == pytest.approx(expected, rel=0.12)


def test_it_pools_the_traces_of_the_attack_key_without_a_fixed_text():
    assert row_of(capture("one_key"))["pooled_traces"] == TRACES
    assert row_of(capture("two_keys"))["pooled_traces"] == TRACES - PROFILING
    assert row_of(capture("replay"))["pooled_traces"] == TRACES - PROFILING
    assert row_of(capture("sessions"))["pooled_traces"] == TRACES // 2
    arrays = capture("fixed_against_random")
    fixed = np.unique(arrays["plaintext"], axis=0, return_counts=True)[1].max()
    assert row_of(arrays)["pooled_traces"] == TRACES - fixed


@pytest.mark.parametrize("leakage", [Leakage.HW, Leakage.ID])
def test_a_glitch_and_another_gain_do_not_hide_a_leak(leakage):
    arrays, target = capture("one_key", leak=0.3, text=False), AesTarget(leakage, BYTE)
    clean = row_of(arrays, target)
    arrays["traces"][PROFILING:] = 3 * arrays["traces"][PROFILING:] + 50
    arrays["traces"][7] = 1e6
    row = row_of(arrays, target)
    assert row["pooled_rank"] == 1 and row["lead"] > 10
    assert 100 < clean["tn"] < 200 and row["tn"] == pytest.approx(clean["tn"], rel=0.15)


def test_a_weak_leak_leads_beside_strong_leakage_of_the_text():
    assert row_of(capture("one_key", seed=4, leak=0.12))["lead"] > 6


def test_forty_clean_traces_are_enough():
    arrays = {name: values[:40] for name, values in capture("one_key", leak=3).items()}
    row = row_of(arrays, split=30, choices=600)
    assert row["pooled_rank"] == 1 and row["lead"] > 5 and row["tn"] < 15


@pytest.mark.parametrize("kind", KINDS)
def test_the_text_and_time_give_no_lead(kind):
    assert row_of(capture(kind, seed=4))["lead"] < 3


def test_own_labels_travel_without_their_function_and_linear_ones_do_not_lead():
    def target(table):
        def labels(fields, byte, guess):
            return np.bitwise_count(table[fields["plaintext"][:, byte] ^ guess])

        return CustomTarget(labels, BYTE, 9, ("plaintext", BYTE))

    arrays = capture("one_key", seed=2, leak=0.5)
    assert row_of(arrays, target(SBOX)) == row_of(arrays)
    # Under this key the label is the weight of the text, which leaks.
    arrays["key"][:] = 0
    assert row_of(arrays, target(np.arange(256, dtype=np.uint8)))["lead"] < 3


@pytest.mark.parametrize("count", [20, 50])
def test_leads_without_leakage_are_as_rare_as_promised(count):
    rng, leads = np.random.default_rng(count), []
    for trial in range(200):
        text, key = rng.integers(256, size=count, dtype=np.uint8), rng.integers(256)
        predictions = np.bitwise_count(SBOX[(text ^ key)[:, None] ^ np.arange(256)]).astype(float)
        sample = rng.standard_cauchy(count) if trial % 2 else np.bitwise_count(text).astype(float)
        leads.append(correlation_lead(sample, predictions.__getitem__, text, tries=1))
    for lead in (1, 2):
        assert np.mean(np.array(leads) >= lead) <= math.exp(-(lead**2) / 2)
