import numpy as np
import pandas as pd
import pytest

from study import analysis
from study.analysis import RegimeRule, classify_regimes, find_trends, load_trials
from tests.analysis.tables import SIZES, generated, series, setback, table


def test_the_rule_agrees_with_all_of_the_papers_examples(paper_tables):
    trials = load_trials(paper_tables / "regime_examples.csv")
    assert len(trials) == 14
    assert classify_regimes(trials)["regime"].tolist() == trials["paper_regime"].tolist()


def regime_row(accuracy, params, classes, **columns):
    return {
        "model": params,
        "profiling_size": 200_000,
        "params": params,
        "classes": classes,
        "train_accuracy": accuracy,
        **columns,
    }


@pytest.mark.parametrize(
    ("accuracy", "params", "classes", "regime"),
    [
        (0.10, 68_176, 256, "under"),
        (0.45, 400_000, 256, "critical"),
        (0.45, 400_000, 9, "under"),
        (0.96, 1_329_756, 256, "over"),
        (0.99, 220_000, 256, "critical"),
        (0.35, 985_209, 9, "under"),
    ],
)
def test_fit_is_measured_above_the_majority_rate(accuracy, params, classes, regime):
    assert classify_regimes(table([regime_row(accuracy, params, classes)]))["regime"][0] == regime


def test_thresholds_are_adjustable_and_broken_trainings_have_no_regime():
    trials = table(
        [regime_row(0.8, 10**6, 256, status="ok"), regime_row(0.01, 10, 256, status="collapsed")]
    )
    regimes = classify_regimes(trials, RegimeRule(over_fit=0.7))
    assert regimes["regime"][0] == "over" and "reaches 70%" in regimes["evidence"][0]
    assert pd.isna(regimes["regime"][1]) and "collapsed" in regimes["evidence"][1]


def test_behaviours_and_the_interpolation_point():
    cases = [
        (0.28, 10**4, 900),
        (0.5, 10**5, 900),
        (1.0, 4 * 10**5, 900),
        (1.0, 10**6, None),
        (0.28, 10**7, None),
    ]
    trials = table(
        [
            regime_row(accuracy, params, 9, val_accuracy=0.27, tn=tn, attack_traces=5000)
            for accuracy, params, tn in cases
        ]
    )
    assert classify_regimes(trials)["behaviour"].tolist() == [
        "does not overfit, recovers the key",
        "tends to overfit, recovers the key",
        "overfits, recovers the key",
        "overfits or tends to, does not recover the key",
        "does not overfit, does not recover the key",
    ]
    assert analysis.interpolation_points(trials)["estimate"].tolist() == [200_000]


def test_trends_reproduce_the_counts_in_the_papers_tables(paper_tables):
    trends = find_trends(load_trials(paper_tables / "ascad_tables.csv")).groupby("space")
    order = ["mlp_hw", "mlp_id", "cnn_hw", "cnn_id"]
    assert trends.size()[order].tolist() == [27, 27, 25, 25]
    assert trends["tn_rose"].sum()[order].tolist() == [9, 3, 14, 11]
    assert trends["key_lost"].sum()[order].tolist() == [3, 1, 4, 8]


@pytest.mark.parametrize(
    ("tns", "trend", "regression"),
    [
        ([4000, 2000, 1000, 700], "helped", "none"),
        ([None, None, 900], "helped", "none"),
        ([4000, 1000, 1050, 950], "saturated", "none"),
        ([1000, 500, 2000], "inconclusive", "seed noise unmeasured"),
        ([1000, None, 500], "inconclusive", "seed noise unmeasured"),
        ([1000, 5000], "inconclusive", "seed noise unmeasured"),
        ([(None, None, None), (40, None, None)], "inconclusive", "none"),
        ([None, None], "never recovered", "none"),
        ([(500, 520, 480), (1500, 1400, 1600)], "hurt", "exceeds seed noise"),
        ([(500, 520, 480), (None, None, None)], "lost the key", "exceeds seed noise"),
        ([(500, 300, 900), (400, 1500, 900)], "inconclusive", "within seed noise"),
        ([(50, 1000, 1000), (990, 1010, 1000)], "saturated", "none"),  # a lucky screen
    ],
)
def test_trends(tns, trend, regression):
    found = find_trends(table(series(tns))).iloc[0]
    assert (found["trend"], found["regression"]) == (trend, regression)


@pytest.mark.parametrize(
    ("accuracy", "tns", "step"),
    [
        (0.3, [900, 400], "8a"),
        (1.0, [900, 400], "8b"),
        (0.7, [900, 400], "8c"),
        (0.3, [(400, 410, 390), (900, 910, 890)], "9a"),
        (0.7, [(400, 410, 390), (900, 910, 890)], "9b"),
        (0.7, [400, 900], "It seemed worse"),
    ],
)
def test_explanations_follow_the_papers_steps(accuracy, tns, step):
    trials = table(series(tns, train_accuracy=accuracy, classes=9, params=10**6))
    assert find_trends(trials)["explanation"][0].startswith(step)


@pytest.mark.parametrize(
    ("status", "trend"),
    [
        ("collapsed", "collapsed"),
        ("diverged", "diverged"),
        ("failed", "helped"),
        ("pruned", "helped"),
    ],
)
def test_a_broken_training_is_named_and_a_crash_is_ignored(status, trend):
    rows = series([(900, 910, 890), (400, 410, 390), (None, None, None)])
    for each in rows[6:]:
        each["status"] = status
    assert find_trends(table(rows))["trend"][0] == trend


def test_seed_noise_alone_is_rarely_called_a_real_regression():
    trends = find_trends(generated(0, models=300, repeats=3, typical=4000, screened=True))
    assert (trends["regression"] == "exceeds seed noise").mean() < 0.03
    assert (trends["regression"] == "within seed noise").mean() > 0.3


def test_many_sizes_do_not_turn_seed_noise_into_real_regressions():
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "repeat": repeat, "profiling_size": size + 1, "tn": rng.lognormal(6, 0.4)}
        for model, size, repeat in np.ndindex(300, 16, 3)
    ]
    assert (find_trends(table(rows))["regression"] == "exceeds seed noise").mean() <= 0.03


def test_the_effect_of_more_data_is_measured_beyond_the_screen():
    (effect,) = analysis.data_effect(
        generated(0, models=100, slope=np.log(0.7), typical=6000, screened=True)
    ).to_dict("records")
    assert effect["from_size"] == SIZES[1] and effect["low"] < 0.49 < effect["high"] < 0.6


def test_the_hyperparameter_that_matters_is_the_one_found():
    rng = np.random.default_rng(0)
    rates = rng.choice([1e-5, 1e-3, 5e-3], 200)
    rows = [
        series(
            [900 if rate == 1e-3 and rng.random() < 0.7 else None],
            model=model,
            learning_rate=rate,
            neurons=rng.integers(1000),
            activation=rng.choice(["relu", "elu"]),
        )[0]
        for model, rate in enumerate(rates)
    ]
    effects = analysis.hyperparameter_effects(table(rows))
    assert set(effects.loc[effects["significant"], "hyperparameter"]) == {"learning_rate"}
    assert effects.loc[effects["share"].idxmax(), "value"] == "0.001"
    guided = analysis.hyperparameter_effects(table(rows).assign(search="optuna"))
    assert guided["significant"].tolist() == [False] * len(effects)


@pytest.mark.parametrize(
    ("over_tn", "standing"), [(3000, "supported"), (100, "contradicted"), (600, "undecided")]
)
def test_observations_follow_the_evidence(over_tn, standing):
    rng = np.random.default_rng(0)
    rows = [
        row
        for model, (accuracy, tn) in enumerate([(0.3, 600), (1.0, over_tn)] * 10)
        for row in series(
            list(tn * rng.uniform(0.9, 1.1, 3)),
            model=model,
            train_accuracy=accuracy,
            classes=9,
            params=10**6,
        )
    ]
    standings = analysis.paper_observations(table(rows))["standing"]
    assert standings[1] == standings[2] == standing and standings[0] == "undecided"
    assert standings[5] == ("undecided" if standing == "undecided" else "supported")
    assert set(analysis.paper_observations(table(rows).assign(search="optuna"))["standing"]) == {
        "undecided"
    }


def test_real_regressions_in_the_critical_regime_support_the_paper():
    steady, fragile = [(500, 510, 490)] * 3, [(500, 510, 490), (500, 510, 490), (2000, 2100, 1900)]
    cases = [(0.3, steady), (0.7, fragile)] * 6
    rows = [
        row
        for model, (accuracy, tns) in enumerate(cases)
        for row in series(tns, model=model, train_accuracy=accuracy, classes=9)
    ]
    standings = analysis.paper_observations(table(rows))["standing"]
    assert standings[0] == standings[4] == "supported"


@pytest.mark.parametrize(
    ("changes", "answer"),
    [
        ({}, "yes"),
        ({"late_loss_fall": None}, "maybe"),
        ({"late_loss_fall": 0.0}, "no"),
        ({"params": 60_000}, "no"),
        ({"train_accuracy": 0.7}, "no"),
        ({"epochs_trained": 12}, "no"),
    ],
)
def test_only_a_large_network_that_was_still_learning_is_told_to_train_longer(changes, answer):
    columns = {"params": 10**6, "classes": 9, "train_accuracy": 0.3, "late_loss_fall": 0.01}
    trials = table(
        series([900, 880, 890], **columns | {"epochs": 40, "epochs_trained": 40} | changes)
    )
    regimes, (explanation,) = classify_regimes(trials), find_trends(trials)["explanation"]
    is_told = answer != "no"
    assert set(regimes["train_longer"]) == {answer}
    assert ("Train it longer" in regimes["evidence"][0]) == is_told
    assert ("train it longer" in explanation, "its limit" in explanation) == (is_told, not is_told)


def test_the_seed_that_raised_a_suspicion_does_not_confirm_it():
    first = series([100, 4000], variant="baseline")
    doubtful = series([(200, 300, 400), (300, 400, 700)], variant="new_seed")
    clear = series([(200, 300, 400), (900, 1200, None)], variant="new_seed")
    trends = [find_trends(table(first + new)).iloc[0] for new in (doubtful, clear)]
    assert [(each["trend"], each["retrained"]) for each in trends] == [
        ("inconclusive", True),
        ("hurt", True),
    ]


@pytest.mark.parametrize("repeats", [1, 3])
def test_seed_noise_alone_makes_at_most_one_model_in_twenty_hurt(repeats):
    rng = np.random.default_rng(0)
    found = [each for _ in range(2000) if (each := setback(rng, 2500, 1, repeats))]
    assert len(found) > 1000 and sum(each.is_confirmed for each in found) <= 100


def test_a_model_that_only_the_other_score_serves_is_not_called_never_recovered():
    rows = series([None, None], ge=91, tn_posterior=57)
    assert find_trends(table(rows))["trend"].item() == "inconclusive"
    assert find_trends(table(series([None, None], ge=91)))["trend"].item() == "never recovered"


def test_a_key_that_is_lost_for_good_is_confirmed_even_near_the_budget():
    def trend(ge):
        sweep = series([4000, None], variant="baseline", screening=False)
        new = series([(2500, 4900, 4900), (None,) * 3], variant="new_seed", screening=False)
        rows = [row | {"ge": 1.5 if row["tn"] else ge + row["repeat"] / 10} for row in sweep + new]
        return find_trends(table(rows))["trend"].item()

    assert (trend(60), trend(2.1)) == ("lost the key", "inconclusive")
