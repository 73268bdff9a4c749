import math

import numpy as np
import pytest

from study.reporting.terms import Support
from study.robustness.capacity import Capacity
from study.robustness.curves import curve_table
from study.robustness.intervals import difference, share_over_seeds_and_images
from study.robustness.report import tables, wording
from study.robustness.terms import Indicator


def model(width, falls_at, train_error=0.0, repeat=0, doubted=(), **more):
    row = {"space": "s", "width": width, "params": 100 * width, "repeat": repeat, "status": "ok"}
    row |= {"norm": "l2", "budgets": [1.0, 2.0], "attacks": ["pgd"], "test_images": len(falls_at)}
    row |= {"train_error": train_error, "test_error": 0.0, "pgd_falls_at": list(falls_at)}
    for name in Indicator:
        row |= {f"{name}_fired": [0, 0, 0], f"{name}_unresolved": [[], [], []]}
    return row | {"unavailable_gradients_unresolved": [[], list(doubted), []]} | more


def capacity(narrow, wide, seeds=3, **of_the_wide):
    of_a_seed = [model(1, narrow, 0.1), model(2, narrow), model(3, wide, **of_the_wide)]
    return Capacity([row | {"repeat": seed} for row in of_a_seed for seed in range(seeds)])


WEAK, STRONG = [1, 1, 2, 3] * 25, [2, 3, 2, 3] * 25


def test_curves_and_the_worst_case_come_from_each_images_fall():
    row = model(
        1,
        [0, 1, 3, 3],
        attacks=["pgd", "autoattack"],
        autoattack_falls_at=[0, 2, 1, 3],
        doubted=[2],
    )
    table = curve_table([row]).set_index(["attack", "epsilon"])
    assert table["error_rate"].tolist() == [0.25, 0.5, 0.5, 0.25, 0.5, 0.75]
    assert table.loc["pgd", "worst_error_rate"].tolist() == [0.25, 0.75, 0.75]
    assert table["reliable"].tolist() == [True, False, True, True, True, True]
    assert Capacity([row]).widths["area"].item() == pytest.approx((0.5 + 0.75) / 2)


def test_regimes_turn_where_the_training_error_first_vanishes():
    errors = [0.2, 0.01, 0.0, 0.02, 0.001]
    found = Capacity([model(width, WEAK, error) for width, error in enumerate(errors, start=1)])
    assert found.widths["regime"].tolist() == ["under", "under", "critical", "under", "over"]
    assert found.interpolation_point == 300


@pytest.mark.parametrize(
    ("narrow", "wide", "standing"),
    [(WEAK, STRONG, "supported"), (STRONG, WEAK, "contradicted"), (WEAK, WEAK[::-1], "undecided")],
)
def test_the_claim_follows_the_evidence(narrow, wide, standing):
    assert capacity(narrow, wide).claim.standing == standing


def test_a_gain_in_clean_accuracy_alone_is_no_robustness():
    claim = capacity([0, 1, 2, 3] * 25, [3, 1, 2, 3] * 25).claim
    assert claim.overall.standing is Support.SUPPORTED and claim.standing is Support.UNDECIDED


def test_a_gain_that_failed_attacks_could_explain_is_undecided():
    claim = capacity(WEAK, STRONG, doubted=[i for i in range(100) if i % 4 < 2]).claim
    assert claim.overall.hinges_on_failures and claim.standing is Support.UNDECIDED


def test_one_seed_gives_no_interval_and_no_claim():
    found = capacity(WEAK, STRONG, seeds=1)
    (verdict,) = tables.verdict_frame(found).to_dict("records")
    assert (verdict["verdict"], verdict["seeds"]) == ("undecided", 1)
    assert (verdict["area_narrow"], verdict["area_wide"]) == (0.4375, 0.125)
    assert "--repeats 3" in verdict["explanation"] and "below" not in verdict["explanation"]
    for table in (found.widths, found.curves, tables.verdict_frame(found)):
        ends = table.filter(regex="low|high")
        assert ends.size and ends.isna().all(axis=None)
    assert tables.claim_table(found).rows[0][-1].text == "-31.2 (one seed: none)"


def test_a_width_with_one_seed_borrows_no_others_steadiness():
    rows = [model(1, WEAK, 0.1), *(model(w, STRONG, repeat=r) for w in (3, 4) for r in range(3))]
    assert Capacity(rows).claim.by_regime and Capacity(rows).standing is Support.UNDECIDED
    found = Capacity([*rows, *(model(2, WEAK, 0.1, repeat) for repeat in range(3))])
    assert (found.claim.narrow, found.standing) == ([2], Support.SUPPORTED)
    assert "single seed: width 1." in wording.evidence(found)


def test_seeds_that_disagree_on_fitting_are_named():
    errors = {1: (0.2, 0.1), 2: (0.008, 0.0), 3: (0.0, 0.0)}
    rows = [model(w, WEAK, errors[w][seed], seed) for w in errors for seed in (0, 1)]
    assert "at 200 parameters. At width 2, some seeds" in wording.interpolation(Capacity(rows))


def generated(rng, seed_noise, gain=0.0, seeds=3, images=200):
    """Rows of widths 1 to 5, two of them under-parameterized. Wider ones are ahead by `gain`."""
    ease = rng.normal(size=images)
    return [
        model(
            width,
            np.digitize(ease + luck + gain * (width > 2), [-9, -0.5, 0.5]),
            0.1 * (width < 3),
            seed,
        )
        for width, spread in enumerate(seed_noise, start=1)
        for seed, luck in enumerate(rng.normal(0, spread, seeds))
    ]


@pytest.mark.parametrize(("gain", "tries", "fewest", "most"), [(0.0, 100, 0, 5), (1.5, 10, 9, 10)])
def test_seed_noise_alone_rarely_decides_the_claim_and_a_real_gain_does(gain, tries, fewest, most):
    rng = np.random.default_rng(0)
    found = [Capacity(generated(rng, [0.4, 0.2, 0.1, 0.1, 0.1], gain)) for _ in range(tries)]
    assert all(each.claim.by_regime for each in found)
    assert fewest <= sum(each.standing is not Support.UNDECIDED for each in found) <= most


@pytest.mark.parametrize("seeds", [2, 3])
@pytest.mark.parametrize(
    ("seed_noise", "image_noise"), [((8, 1, 0.5, 0.5), 2), ((2, 2, 2, 2), 2), ((0, 0, 0, 0), 20)]
)
def test_the_interval_of_a_difference_covers_the_truth(seeds, seed_noise, image_noise):
    """In the first case, Welch's interval misses 7% to 11% of the time."""
    rng, missed = np.random.default_rng(0), 0
    for _ in range(1000):
        widths = [
            rng.normal(0, spread, (seeds, 1)) + rng.normal(0, image_noise, 40)
            for spread in seed_noise
        ]
        _, low, high = difference(widths[:2], widths[2:])
        missed += not low <= 0 <= high
    assert missed <= 66  # a true rate of 5% stays within this 99 times in 100


def test_the_interval_of_a_difference_is_the_textbooks_if_one_width_has_all_the_noise():
    noisy = np.repeat([[0.6], [0.7], [0.8]], 30, axis=1)
    steady = np.full((3, 30), 0.5)
    reach = 4.3027 * 0.1 / math.sqrt(3) / 2
    expected = pytest.approx((-0.1, -0.1 - reach, -0.1 + reach), abs=1e-4)
    assert difference([noisy, steady], [steady]) == expected


@pytest.mark.parametrize(("error", "seed_noise"), [(0.8, 0.1), (0.3, 0.0), (0.99, 0.0)])
def test_a_band_covers_the_error_of_other_seeds_on_other_images(error, seed_noise):
    rng, missed, lengths = np.random.default_rng(0), 0, []
    for _ in range(1000):
        is_broken = rng.random(100) < rng.normal(error, seed_noise, (3, 1))
        _, low, high = share_over_seeds_and_images(is_broken.astype(float))
        missed += not low <= error <= high
        lengths.append(high - low)
    assert missed <= 66 and np.median(lengths) < 0.2 + 4 * seed_noise
