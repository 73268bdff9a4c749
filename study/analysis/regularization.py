"""Each regularizer against its baseline, paired by model, size and seed."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.censored import ratio_of
from study.analysis.key_changes import net_keys, sign_flip_test
from study.analysis.outcomes import column, is_width_sweep
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, outcomes_with_regime
from study.reporting.terms import ALPHA, Regime
from study.sca.rows import BASELINE
from study.sca.variants import FOLLOW_UPS, remedy_of, strength_in

ALL = "all"
UNDECIDED = "undecided"
BY_RATIO, BY_KEYS = "ratio", "keys"
_OVERALL_SHARE = 0.8
"""Of the error rate; the rows by regime share the rest."""
_COLUMNS = (
    *("space", "regime", "variant", "rank", "models", "pairs", "keys_gained", "keys_lost"),
    *("keys_lost_at_screen", "tested_pairs", "tn_ratio", "low", "high", "bound", "p_value"),
    *("effect", "regime_down", "regime_up", "decided_by", "remedy", "strength"),
)

_KEY_TEST = ("net_keys", "keys_p_value", "least_p_value")


def compare_regularizers(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """Whether each regularizer helps or hurts the attack, as the paper's section 4.3 asks.

    A row per `space`, baseline `regime` (each also as `all`) and regularizer (`variant`), the best
    first. Each training is paired with the baseline of the same model, size and seed.

      models, pairs            how many there are
      keys_gained, keys_lost   the pairs in which only the regularizer, or only the baseline,
                               recovers the key; keys_lost_at_screen are lost on screening rows
      tn_ratio, low, high      regularized TN over the baseline's, and its 95% interval, from the
                               tested_pairs that are no screening rows: see `censored.paired_ratio`
      p_value, effect          helps or hurts if p is at most 5%, else undecided
      decided_by               the test behind an effect: that of the `ratio`, or that of the `keys`
                               gained and lost in the tested pairs (`key_changes.sign_flip_test`)
      regime_down, regime_up   the pairs that moved towards under- or over-parameterized
      remedy, strength         the variant's two parts

    `p_value` is the smaller of the two tests', after a weighted Bonferroni correction: p × tests /
    share. The rows over all regimes are one family of tests, with a share of 0.8 of the error rate,
    and those by regime another, with the rest. So without any true effect, at most 5% of tables
    report one. A width sweep is a space of its own, and no part of `all`.
    """
    pairs = regularizer_pairs(trials, rule)
    scopes, drawn = list(pairs.groupby("space")), pairs[~pairs["is_width_sweep"]]
    # Different sources may be different devices.
    if drawn["space"].nunique() > 1 and trials["run"].nunique() == 1:
        scopes.insert(0, (ALL, drawn))
    rows = []
    for (space, scope), regime in product(scopes, (ALL, *Regime)):
        in_regime = scope if regime == ALL else scope[scope["regime"] == regime]
        for variant, own in in_regime.groupby("variant_remedy"):
            rows.append({"space": space, "regime": str(regime), "variant": variant} | _compare(own))
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *_KEY_TEST])
    table = table.astype(dict.fromkeys(("p_value", "tn_ratio", "strength", *_KEY_TEST), float))
    table = _with_effects(table).drop(columns=list(_KEY_TEST))
    groups = table.groupby(["space", "regime"], sort=False)
    table["rank"] = groups["tn_ratio"].rank(method="min").astype("Int64")
    order = table.assign(group=groups.ngroup()).sort_values(["group", "rank"]).index
    return table.loc[order].reset_index(drop=True)


def strength_curves(comparisons: pd.DataFrame) -> list[pd.DataFrame]:
    """Per space and remedy with several strengths, its rows of `compare_regularizers`.

    They are in order of regime and strength.
    """
    known = comparisons[comparisons["space"] != ALL].dropna(subset="strength")
    order = {str(regime): place for place, regime in enumerate((ALL, *Regime))}
    known = known.assign(place=known["regime"].map(order)).sort_values(["place", "strength"])
    curves = (own.drop(columns="place") for _, own in known.groupby(["space", "remedy"]))
    return [curve for curve in curves if curve["strength"].nunique() > 1]


def regularizer_pairs(trials: pd.DataFrame, rule: RegimeRule) -> pd.DataFrame:
    """A row per regularized training that has a baseline of the same model, size and seed.

    The baseline's columns keep their names, and the regularized training's end in `_remedy`.
    """
    rows = outcomes_with_regime(trials, rule)
    pairing = ["space", "unit", "profiling_size", "repeat"]
    strength = column(rows, "strength").fillna(rows["variant"].map(strength_in))
    rows = rows.assign(strength=strength, is_width_sweep=is_width_sweep(rows))
    results = ["regime", "recovered", "effort", "budget"]
    rows = rows[[*pairing, "variant", "strength", "screening", "is_width_sweep", *results]]
    remedies = rows[~rows["variant"].isin([BASELINE, *FOLLOW_UPS])]
    return rows[rows["variant"] == BASELINE].merge(remedies, on=pairing, suffixes=("", "_remedy"))


def _with_effects(table: pd.DataFrame) -> pd.DataFrame:
    """Corrects the p-values for the number of tests, and says what they show."""
    overall = table["regime"] == ALL
    share = np.where(overall, _OVERALL_SHARE, 1 - _OVERALL_SHARE)
    by_ratio = table["p_value"]
    tests = by_ratio.groupby(overall).transform("count")
    # Keys that change in too few models could never be significant, and cost the others nothing.
    by_keys = table["keys_p_value"].where(table["least_p_value"] * (tests + 1) <= ALPHA * share)
    tests += by_keys.groupby(overall).transform("count")
    by_ratio, by_keys = ((each * tests / share).clip(upper=1) for each in (by_ratio, by_keys))
    ratio_says = np.where(by_ratio <= ALPHA, np.sign(1 - table["tn_ratio"]), 0)
    keys_say = np.where(by_keys <= ALPHA, np.sign(table["net_keys"]), 0)
    both = ratio_says + keys_say
    return table.assign(
        p_value=np.fmin(by_ratio, by_keys),
        effect=np.select([both > 0, both < 0], ["helps", "hurts"], UNDECIDED),
        decided_by=np.select([both == 0, ratio_says != 0], ["", BY_RATIO], BY_KEYS),
    )


def _compare(pairs: pd.DataFrame) -> dict[str, Any]:
    lost = pairs["recovered"] & ~pairs["recovered_remedy"]
    fair = pairs[~pairs["screening"]]
    capacity = {regime.value: index for index, regime in enumerate(Regime)}
    shift = pairs["regime_remedy"].map(capacity) - pairs["regime"].map(capacity)
    nets, strengths = net_keys(fair), pairs["strength_remedy"].unique()
    return {
        "remedy": remedy_of(pairs["variant_remedy"].iloc[0]),
        "strength": strengths[0] if len(strengths) == 1 else np.nan,
        "net_keys": nets.sum(),
        "keys_p_value": sign_flip_test(nets),
        "least_p_value": sign_flip_test(np.abs(nets)),
        "models": pairs["unit"].nunique(),
        "pairs": len(pairs),
        "keys_gained": (pairs["recovered_remedy"] & ~pairs["recovered"]).sum(),
        "keys_lost": lost.sum(),
        "keys_lost_at_screen": (lost & pairs["screening"]).sum(),
        "tested_pairs": len(fair),
        **ratio_of(fair, "_remedy")._asdict(),
        "regime_down": (shift < 0).sum(),
        "regime_up": (shift > 0).sum(),
    }
