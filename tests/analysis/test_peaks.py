import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study import analysis
from study.analysis.peaks import Peak, Remedy
from tests.analysis.tables import BUDGET, generated, table, width_rows, without_peak

PEAKED = [70, 92, 110, 260, 127, 103, 99, 95]


def peak_of(*arguments, **options):
    (row,) = analysis.find_peaks(table(width_rows(*arguments, **options))).to_dict("records")
    return row


def test_a_peak_is_found_where_it_lies_for_each_size():
    later = [28, 40, 58, 70, 100, 260, 100, 92]
    rows = width_rows(PEAKED, fits_from=16) + width_rows(later, size=4000, fits_from=128)
    peaks = analysis.find_peaks(table(rows))
    assert list(peaks["peak"]) == [Peak.REAL] * 2 and list(peaks["width"]) == [16, 64]
    assert list(peaks["narrower"]) == [2, 2] and (peaks["wider"] > peaks["width"]).all()
    assert list(peaks["height"]) == pytest.approx([260 / 95, 260 / 92], rel=0.2)
    assert list(peaks["interpolation_width"]) == pytest.approx([np.sqrt(8 * 16), np.sqrt(64 * 128)])


def test_the_test_is_welchs_with_one_more_degree_of_freedom():
    logs = np.log([[100, 130, 110], [900, 700, 800], [50, 50, 50]])
    rows = width_rows([1, 1, 1])
    for row, log in zip(rows, logs.ravel(), strict=True):
        row["tn"] = np.exp(log)
    own = logs.var(axis=1, ddof=1)
    errors = ((np.maximum(own, own.mean()) + np.exp(-2 * logs.mean(axis=1)) / 12) / 3)[:2]
    t = (logs[1].mean() - logs[0].mean()) / np.sqrt(errors.sum())
    naive = stats.t.sf(t, errors.sum() ** 2 / (errors**2 / 3).sum())
    assert analysis.find_peaks(table(rows))["p_value"].item() == pytest.approx(naive / 0.8)


@pytest.mark.parametrize(
    ("tns", "options", "peak"),
    [
        (PEAKED, {"seeds": 1}, Peak.UNMEASURED),
        (PEAKED, {"noise": 1.0}, Peak.WITHIN_NOISE),
        ([100, 110, 100], {"noise": 0.001}, Peak.NONE),
        ([50, 100, 200, 400], {}, Peak.NONE),
        ([100, 900, 9 * BUDGET], {}, Peak.HIDDEN),
        ([100, 900], {}, Peak.TOO_FEW),
        ([9 * BUDGET] * 4, {}, Peak.NO_KEY),
        ([100, 9 * BUDGET, 9 * BUDGET, 100], {}, Peak.REAL),
    ],
)
def test_what_each_kind_of_curve_is_called(tns, options, peak):
    assert peak_of(tns, **options)["peak"] == peak


def test_collapsed_trainings_make_no_peak():
    rows = width_rows([100] * 5, noise=0.02)
    rows = [
        r | {"status": "collapsed", "tn": None} if r["model"] == 8 else r | {"status": "ok"}
        for r in rows
    ]
    assert analysis.find_peaks(table(rows))["peak"].item() == Peak.NONE
    assert list(analysis.width_curves(table(rows))["width"]) == [2, 4, 16, 32]


@pytest.mark.parametrize(
    ("tns", "effect"),
    [
        (np.geomspace(90, 40, 8), Remedy.REMOVES),
        ([70, 70, 70, 70, 110, 400, 110, 95], Remedy.KEEPS),
        (np.geomspace(2000, 300, 8), Remedy.FLATTENS),
        (np.geomspace(30, 800, 8), Remedy.MOVES),
        ([9 * BUDGET] * 8, Remedy.LOSES_KEY),
    ],
)
def test_a_remedy_removes_a_peak_only_if_it_gains_there(tns, effect):
    rows = width_rows(PEAKED) + width_rows(tns, variant="l2", noise=0.05)
    assert analysis.find_peaks(table(rows)).set_index("variant")["remedy"]["l2"] == effect


def test_a_remedy_too_noisy_to_show_its_peak_does_not_remove_it():
    for seed in range(10):
        rows = width_rows(PEAKED) + width_rows(PEAKED, seed, variant="l2", noise=0.6)
        assert Remedy.REMOVES not in set(analysis.find_peaks(table(rows))["remedy"])


@pytest.mark.parametrize("kind", ["flat, then a drop", "noisier when narrow", "around the budget"])
def test_tables_without_a_peak_seldom_show_one(kind):
    tables = (analysis.find_peaks(without_peak(kind, seed)) for seed in range(20))
    assert sum((each["peak"] == Peak.REAL).any() for each in tables) <= 1


def test_bands_cover_the_true_curve():
    rows = [row for size in range(100, 125) for row in width_rows(PEAKED, noise=0.3, size=size)]
    curves = analysis.width_curves(table(rows))
    truth = np.tile(PEAKED, 25)
    assert ((curves["tn_low"] < truth) & (truth < curves["tn_high"])).mean() >= 0.95
    assert (curves["tn_high"] / curves["tn_low"]).median() < 4


def test_random_models_are_no_sweep():
    assert analysis.find_peaks(generated(0)).empty and analysis.width_curves(generated(0)).empty


def test_another_source_does_not_change_a_finding():
    own = table(width_rows(PEAKED))
    both = pd.concat([own, own.assign(run="other", space="other")], ignore_index=True)
    assert set(analysis.find_peaks(both)["p_value"]) == set(analysis.find_peaks(own)["p_value"])


def test_a_width_too_narrow_to_fit_is_not_told_to_train_longer():
    unfitted = {"train_accuracy": 0.1, "late_loss_fall": 0.01, "params": 50_000}
    rows = [
        row | unfitted if row["model"] < 8 else row for row in width_rows([100] * 4, fits_from=8)
    ]
    assert set(analysis.classify_regimes(table(rows))["train_longer"]) == {"no"}
    assert set(analysis.classify_regimes(table(rows[:6]))["train_longer"]) == {"yes"}
