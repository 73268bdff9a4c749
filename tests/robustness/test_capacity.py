import numpy as np
import pytest

from study.reporting.terms import Support
from study.robustness.capacity import Capacity
from study.robustness.curves import curve_table
from study.robustness.terms import Indicator


def model(width, falls_at, train_error=0.0, repeat=0, doubted=(), **more):
    row = {"space": "s", "width": width, "params": 100 * width, "repeat": repeat, "status": "ok"}
    row |= {"norm": "l2", "budgets": [1.0, 2.0], "attacks": ["pgd"], "test_images": len(falls_at)}
    row |= {"train_error": train_error, "test_error": 0.0, "pgd_falls_at": list(falls_at)}
    for name in Indicator:
        row |= {f"{name}_fired": [0, 0, 0], f"{name}_unresolved": [[], [], []]}
    return row | {"unavailable_gradients_unresolved": [[], list(doubted), []]} | more


def capacity(narrow, wide, **of_the_wide):
    return Capacity([model(1, narrow, 0.1), model(2, narrow), model(3, wide, **of_the_wide)])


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


def test_seed_noise_alone_rarely_decides_the_claim():
    rng, decided = np.random.default_rng(0), 0
    regimes = capacity(WEAK, WEAK).widths[["width", "regime"]]
    for _ in range(300):
        ease = rng.normal(size=200)
        rows = [
            model(
                width,
                np.digitize(ease + rng.normal(0, 0.4), [-9, -0.5, 0.5]),
                0.1 * (width == 1),
                seed,
            )
            for width in (1, 2, 3)
            for seed in range(3)
        ]
        found = Capacity(rows)
        # The regimes are the same every time, and making their table is nearly all of the work.
        vars(found)["widths"] = regimes
        assert found.claim.by_regime and found.claim.seeds == 3
        decided += found.claim.standing is not Support.UNDECIDED
    assert decided <= 24  # a true rate of 5% stays within this 99 times in 100


def test_losing_a_seed_does_not_hide_the_noise_of_the_others():
    rows = [model(1, WEAK, 0.1), model(1, STRONG, 0.1, repeat=1), model(2, WEAK), model(3, STRONG)]
    assert Capacity(rows[:1] + rows[2:]).claim.standing is Support.SUPPORTED
    assert Capacity(rows).claim.standing is Support.UNDECIDED
