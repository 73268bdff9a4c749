"""Each regularizer against its baseline, paired by model, size and seed."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.censored import ratio_of
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, outcomes_with_regime
from study.reporting.terms import ALPHA, Regime
from study.sca.rows import BASELINE
from study.sca.variants import FOLLOW_UPS

ALL = "all"
_OVERALL_SHARE = 0.8
"""Of the error rate; the rows by regime share the rest."""
_COLUMNS = (
    *("space", "regime", "variant", "rank", "models", "pairs", "keys_gained", "keys_lost"),
    *("keys_lost_at_screen", "tested_pairs", "tn_ratio", "low", "high", "bound", "p_value"),
    *("effect", "regime_down", "regime_up"),
)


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
      regime_down, regime_up   the pairs that moved towards under- or over-parameterized

    `p_value` has a weighted Bonferroni correction, p × tests / share. The rows over all regimes are
    one family of tests, with a share of 0.8 of the error rate, and those by regime another, with
    the rest. So without any true effect, at most 5% of tables report one.
    """
    pairs = regularizer_pairs(trials, rule)
    scopes = list(pairs.groupby("space"))
    # Different sources may be different devices.
    if len(scopes) > 1 and trials["run"].nunique() == 1:
        scopes.insert(0, (ALL, pairs))
    rows = []
    for (space, scope), regime in product(scopes, (ALL, *Regime)):
        in_regime = scope if regime == ALL else scope[scope["regime"] == regime]
        for variant, own in in_regime.groupby("variant_remedy"):
            rows.append({"space": space, "regime": str(regime), "variant": variant} | _compare(own))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"p_value": float, "tn_ratio": float})
    overall = table["regime"] == ALL
    tests = table["p_value"].groupby(overall).transform("count")
    share = np.where(overall, _OVERALL_SHARE, 1 - _OVERALL_SHARE)
    table["p_value"] = (table["p_value"] * tests / share).clip(upper=1)
    direction = np.where(table["tn_ratio"] < 1, "helps", "hurts")
    table["effect"] = np.where(table["p_value"] <= ALPHA, direction, "undecided")
    groups = table.groupby(["space", "regime"], sort=False)
    table["rank"] = groups["tn_ratio"].rank(method="min").astype("Int64")
    order = table.assign(group=groups.ngroup()).sort_values(["group", "rank"]).index
    return table.loc[order].reset_index(drop=True)


def regularizer_pairs(trials: pd.DataFrame, rule: RegimeRule) -> pd.DataFrame:
    """A row per regularized training that has a baseline of the same model, size and seed.

    The baseline's columns keep their names, and the regularized training's end in `_remedy`.
    """
    rows = outcomes_with_regime(trials, rule)
    pairing = ["space", "unit", "profiling_size", "repeat"]
    rows = rows[[*pairing, "variant", "screening", "regime", "recovered", "effort", "budget"]]
    remedies = rows[~rows["variant"].isin([BASELINE, *FOLLOW_UPS])]
    return rows[rows["variant"] == BASELINE].merge(remedies, on=pairing, suffixes=("", "_remedy"))


def _compare(pairs: pd.DataFrame) -> dict[str, Any]:
    lost = pairs["recovered"] & ~pairs["recovered_remedy"]
    fair = pairs[~pairs["screening"]]
    capacity = {regime.value: index for index, regime in enumerate(Regime)}
    shift = pairs["regime_remedy"].map(capacity) - pairs["regime"].map(capacity)
    return {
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
