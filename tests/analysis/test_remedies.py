from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from study import analysis
from study.analysis import compare_regularizers, compare_tweaks, load_trials
from study.analysis.censored import paired_ratio
from study.analysis.key_changes import sign_flip_test
from study.analysis.regularization import strength_curves
from tests.analysis.tables import generated, series, table


def test_keys_gained_and_lost_in_the_papers_dropout_table(paper_tables):
    (row,) = compare_regularizers(load_trials(paper_tables / "aes_hd_dropout.csv")).to_dict(
        "records"
    )
    assert (row["keys_gained"], row["keys_lost"], row["keys_lost_at_screen"]) == (3, 2, 1)
    assert row["effect"] == "undecided"


@pytest.mark.parametrize("seed", range(5))
def test_the_censored_fit_equals_a_naive_one(seed):
    rng = np.random.default_rng(seed)
    logs = rng.normal(8.3, 0.8, (2, 60)) + np.array([[0], [0.5]])
    limit = np.log(5000)

    def deviance(parameters):
        model = stats.norm(parameters[0] + np.array([[0], [parameters[1]]]), np.exp(parameters[2]))
        return -np.where(logs < limit, model.logpdf(logs), model.logsf(limit)).sum()

    first, second = np.where(logs < limit, np.exp(logs), np.inf)
    expected = np.exp(optimize.minimize(deviance, [8, 0, 0]).x[1])
    ratio = paired_ratio(first, second, np.full(60, 5000.0), np.arange(60))
    assert ratio.tn_ratio == pytest.approx(expected, rel=1e-3)


def test_known_effects_are_found_and_ranked_through_heavy_censoring():
    effects = {"l2": 1.0, "dropout": 0.5, "l1": 2.0}
    result = compare_regularizers(
        generated(0, models=40, effects=effects, typical=4500, screened=True)
    )
    assert result["variant"].tolist() == ["dropout", "l2", "l1"]
    assert result["effect"].tolist() == ["helps", "undecided", "hurts"]
    for row in result.to_dict("records"):
        assert row["low"] < effects[row["variant"]] < row["high"]


@pytest.mark.parametrize(
    "settings",
    [
        {"models": 3},
        {"models": 12, "typical": 9000, "screened": True},
        {"models": 40, "typical": 20_000, "noise": 1.0, "screened": True},
        {
            "models": 6,
            "repeats": 3,
            "effects": dict.fromkeys(["l1", "l2", "dropout"], 1.0),
            "screened": True,
        },
    ],
)
def test_without_an_effect_at_most_one_table_in_twenty_reports_one(settings):
    tables = 100
    claims = sum(
        (compare_regularizers(generated(seed, **settings))["effect"] != "undecided").any()
        for seed in range(tables)
    )
    assert claims <= 0.05 * tables


def test_the_screening_row_would_make_a_harmless_remedy_look_harmful():
    trials = generated(0, models=150, typical=20_000, noise=1.0, screened=True)
    assert compare_regularizers(trials.assign(screening=False))["effect"][0] == "hurts"
    assert compare_regularizers(trials)["effect"][0] == "undecided"


def test_copies_of_rows_do_not_narrow_the_interval():
    first, second = np.array([100.0, 200, 300, 400]), np.array([90.0, 100, 330, 250])
    once, tenfold = (
        paired_ratio(
            np.tile(first, n), np.tile(second, n), np.full(4 * n, 5000.0), np.tile(np.arange(4), n)
        )
        for n in (1, 10)
    )
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high), rel=1e-2)


def test_a_remedy_that_always_loses_the_key_gives_a_bound():
    rows = [
        row
        for model in range(6)
        for variant, tn, accuracy in (("baseline", 500, 1.0), ("dropout", None, 0.3))
        for row in series(
            [tn] * 3, model=model, variant=variant, train_accuracy=accuracy, classes=9
        )
    ]
    overall, over = compare_regularizers(table(rows)).to_dict("records")
    assert (overall["bound"], overall["effect"], overall["high"]) == ("≥", "hurts", np.inf)
    assert overall["tn_ratio"] == pytest.approx(10, rel=0.01)
    assert (over["regime"], over["regime_down"], over["keys_lost"]) == ("over", 18, 18)


def test_a_tweak_is_held_against_the_smaller_size_and_the_control():
    rows = series([500, None], variant="baseline", learning_rate=0.005)
    for variant, tn, rate in (
        ("control", 560, 0.005),
        ("lower_rate", 300, 0.001),
        ("half_batch", 550, 0.005),
        ("higher_rate", None, 0.025),
    ):
        rows += series([0, tn], variant=variant, learning_rate=rate)[1:]
    result = compare_tweaks(table(rows)).set_index("variant")
    assert result["repaired"].to_dict() == {
        "lower_rate": True,
        "half_batch": True,
        "control": True,
        "higher_rate": False,
    }
    assert result.index[result["beats_control"]].tolist() == ["lower_rate"]
    assert result["change"]["lower_rate"] == "learning_rate 0.005 → 0.001"
    assert compare_regularizers(table(rows)).empty


def test_a_key_lost_within_a_smaller_budget_proves_no_harm():
    rows = [
        row
        for model in range(8)
        for variant, tn, budget in (("baseline", 1000, 5000), ("dropout", None, 500))
        for row in series([tn] * 3, model=model, variant=variant, attack_traces=budget)
    ]
    (result,) = compare_regularizers(table(rows)).to_dict("records")
    assert (result["bound"], result["effect"]) == ("≥", "undecided")
    assert result["tn_ratio"] == pytest.approx(0.5, rel=0.01)


def losing(models, sizes=3):
    """Dropout loses every key but those of model 0, which makes the ratio's interval vast."""
    return table(
        [
            row | {"screening": False}
            for model in range(models)
            for variant, tn in zip(
                ("baseline", "dropout"), (3000 + model, None) if model else (20, 15), strict=True
            )
            for row in series([tn] * sizes, model=model, variant=variant)
        ]
    )


@pytest.mark.parametrize(
    ("models", "sizes", "effect", "test"), [(8, 2, "hurts", "keys"), (4, 4, "undecided", "")]
)
def test_lost_keys_show_harm_only_over_enough_models(models, sizes, effect, test):
    (result,) = compare_regularizers(losing(models, sizes)).to_dict("records")
    assert result["low"] < 1 and result["keys_lost"] == (models - 1) * sizes
    assert (result["effect"], result["decided_by"]) == (effect, test)


@pytest.mark.parametrize("nets", [[3, -1, 2, 2, 0, 5, 1], [-4, -1, 1, -2], [2, -2], [0]])
def test_the_sign_flip_test_counts_every_choice_of_signs(nets):
    sums = np.abs(np.array(list(product((1, -1), repeat=len(nets)))) @ nets)
    assert sign_flip_test(np.array(nets)) == pytest.approx((sums >= abs(sum(nets))).mean())


def test_a_curve_has_each_regimes_ratio_by_strength():
    effects = {0.3: (1.0, 3.0), 1.0: (0.5, 0.25)}
    rows = [
        row | {"train_accuracy": accuracy, "classes": 9, "variant": variant, "strength": strength}
        for accuracy, (weak, strong) in effects.items()
        for model in range(4)
        for variant, strength, ratio in (
            ("baseline", None, 1),
            ("dropout", 0.5, strong),
            ("dropout@0.05", None, weak),
            ("l2", 0.1, 1),
        )
        for row in series([(400 + model) * ratio] * 2, model=f"{accuracy}-{model}")
    ]
    (curve,) = strength_curves(compare_regularizers(table(rows)))
    assert curve["regime"].tolist() == ["all", "all", "under", "under", "over", "over"]
    assert curve["strength"].tolist() == [0.05, 0.5] * 3
    assert curve["tn_ratio"].tolist()[2:] == pytest.approx([1, 3, 0.5, 0.25], rel=0.02)


def test_a_width_sweep_is_compared_apart_and_is_no_sample_of_models():
    first, second = (
        generated(seed, 12).assign(space=f"s{seed}", search="random") for seed in (0, 1)
    )
    widths = generated(2, 12, {"dropout": 0.2}).assign(space="s0~widths", search="widths")
    drawn = pd.concat([first, second], ignore_index=True).assign(params=lambda t: t["model"] + 1)
    both = pd.concat([drawn, widths.assign(params=widths["model"] + 1)], ignore_index=True)
    result = compare_regularizers(both).set_index("space")
    assert result["pairs"].to_dict() == {"all": 96, "s0": 48, "s0~widths": 48, "s1": 48}
    assert result["effect"]["s0~widths"] == "helps"
    assert "all" not in set(compare_regularizers(both.query("space != 's1'"))["space"])
    for statement in (analysis.paper_observations, analysis.hyperparameter_effects):
        pd.testing.assert_frame_equal(statement(both), statement(drawn))
