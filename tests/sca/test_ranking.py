import numpy as np
import pytest
from scipy.stats import rankdata

from study.errors import InputError
from study.sca.leakage import AesTarget, Leakage
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.ranking import guess_scores, key_rank, run_attacks
from tests.builders import attack_on, log_softmax, random_fields

SETS = AttackSets(2, 120, 60, attacks=5)


def naive_ranks(class_scores, hypotheses, draw):
    totals, ranks = np.zeros(256), []
    for trace in draw:
        totals += [class_scores[trace, label] for label in hypotheses[trace]]
        ranks.append(rankdata(-totals, method="average")[0])
    return ranks


@pytest.mark.parametrize("seed", range(12))
def test_kernel_equals_a_naive_ranking(seed):
    rng = np.random.default_rng(seed)
    target = AesTarget(list(Leakage)[seed % 3], seed)
    hypotheses = target.hypotheses(random_fields(rng, 40))
    scores = rng.normal(size=(40, target.classes)).astype(np.float32)
    scores[np.arange(40), hypotheses[:, 0]] += seed / 8
    if seed % 2:
        scores = scores.round()  # many ties
    draws = AttackSets(1, 40, 25, attacks=6).draws(seed, 0)
    expected = np.array([naive_ranks(scores, hypotheses, draw) for draw in draws])
    curve, success_rate = run_attacks(guess_scores(scores, hypotheses), draws)
    np.testing.assert_allclose(curve, expected.mean(axis=0))
    assert success_rate == (expected[:, -1] == 1).mean()


@pytest.mark.parametrize("leakage", Leakage)
def test_a_uniform_model_scores_chance_for_every_key(leakage):
    rng = np.random.default_rng(0)
    target = AesTarget(leakage, 0)
    uniform = log_softmax(np.zeros((SETS.total, target.classes)))
    for key in range(256):
        attack = attack_on(random_fields(rng, SETS.total, key), target, SETS)
        curve, success_rate = run_attacks(
            guess_scores(uniform, attack.hypotheses), SETS.draws(0, 0)
        )
        assert (curve == 128.5).all() and success_rate == 0
        columns = attack.evaluate(uniform, class_log_prior(attack.labels, target.classes)).columns
        assert columns["ge"] == columns["ge_posterior"] == columns["pooled_rank"] == 128.5
        assert columns["tn"] is None and columns["lead"] == 0


@pytest.mark.parametrize("confidence", [10, 1e3, 1e30])
@pytest.mark.parametrize("leakage", Leakage)
def test_a_confidently_wrong_model_never_scores_well(leakage, confidence):
    rng = np.random.default_rng(1)
    target = AesTarget(leakage, 4)
    attack = attack_on(random_fields(rng, SETS.total), target, SETS)
    wrong = (attack.labels + rng.integers(1, target.classes, SETS.total)) % target.classes
    log_probs = log_softmax(confidence * np.eye(target.classes)[wrong])
    columns = attack.evaluate(log_probs, class_log_prior(attack.labels, target.classes)).columns
    assert min(columns["ge"], columns["ge_posterior"]) > 128.5
    assert columns["sr"] == columns["sr_posterior"] == 0


def test_outputs_that_are_not_finite_score_chance():
    attack = attack_on(
        random_fields(np.random.default_rng(0), SETS.total), AesTarget(Leakage.HW, 0), SETS
    )
    log_probs = log_softmax(9 * np.eye(9)[attack.labels])
    log_probs[3, 1] = np.nan
    assert attack.evaluate(log_probs, np.zeros(9, np.float32)).columns["ge"] == 128.5
    assert key_rank(np.full(256, np.nan)) > 128.5


def test_likelihood_finds_weak_leakage_that_the_class_prior_drowns():
    rng = np.random.default_rng(2)
    sets = AttackSets(2, 6000, 3000, attacks=10)
    attack = attack_on(random_fields(rng, sets.total), AesTarget(Leakage.HW, 0), sets)
    log_prior = class_log_prior(attack.labels, 9)
    observed = attack.labels + rng.normal(0, 10, sets.total)
    exact = log_softmax(log_prior - (observed[:, None] - np.arange(9)) ** 2 / 200)
    columns = attack.evaluate(exact, log_prior).columns
    assert columns["tn"] < 1500 and columns["ge_posterior"] > 2


def test_a_failed_set_counts_as_the_budget_and_pooling_skips_selection_sets():
    attack = attack_on(
        random_fields(np.random.default_rng(3), SETS.total), AesTarget(Leakage.ID, 0), SETS
    )
    logits = 9 * np.eye(256)[attack.labels]
    logits[SETS.set_size :] += 10 * np.eye(256)[attack.hypotheses[SETS.set_size :, 1]]
    columns = attack.evaluate(log_softmax(logits), np.zeros(256, np.float32)).columns
    assert (columns["set_tn"], columns["set_ge"]) == ([1, None], [1, 2])
    assert (columns["tn"], columns["sets_broken"], columns["pooled_rank"]) == (30.5, 1, 2)


def test_perceived_information_ignores_overconfidence_and_orders_weak_models():
    rng = np.random.default_rng(4)
    attack = attack_on(random_fields(rng, 20_000), AesTarget(Leakage.HW, 0), SETS)
    log_prior = class_log_prior(attack.hypotheses.ravel(), 9)

    def information(noise, confidence):
        observed = attack.labels + np.random.default_rng(5).normal(0, noise, 20_000)
        likelihood = -((observed[:, None] - np.arange(9)) ** 2) / (2 * noise**2)
        return attack.information(log_softmax(log_prior + confidence * likelihood)).bits

    assert information(4, 1) == pytest.approx(0.5 * np.log2(1 + 2 / 16), rel=0.1)
    assert information(4, 50) == pytest.approx(information(4, 1), rel=0.01)
    assert information(4, 1) > information(20, 1) > 0 > information(4, -1)


def test_draws_are_without_replacement_and_differ_between_sets():
    draws = SETS.draws(0, 0)
    assert all(len(set(draw)) == SETS.attack_traces for draw in draws)
    assert (draws == SETS.draws(0, 0)).all() and (draws != SETS.draws(0, 1)).any()


@pytest.mark.parametrize(
    ("available", "sets", "traces", "expected"),
    [
        (60, None, None, (1, 60, 30)),
        (5000, 1, 5000, (1, 5000, 5000)),
        (5000, None, 4000, (1, 5000, 4000)),
        (55_000, None, None, (4, 13_750, 5000)),
    ],
)
def test_sets_are_fitted_to_the_file(available, sets, traces, expected):
    assert AttackSets.fit(available, sets, traces) == AttackSets(*expected)


def test_explicit_attack_options_are_never_shrunk():
    with pytest.raises(InputError, match="need 6,000 traces, and 5,000 are left"):
        AttackSets.fit(5000, 2, 3000)
