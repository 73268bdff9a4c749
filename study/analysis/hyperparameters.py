"""Which hyperparameters go with good models, and with regressions."""

from typing import Any

import numpy as np
import pandas as pd

from study.analysis.outcomes import MODEL, column, is_width_sweep, outcomes
from study.analysis.regimes import DEFAULT_RULE, RegimeRule
from study.analysis.trends import REGRESSED, Trend, find_trends
from study.reporting.terms import ALPHA
from study.sca.rows import BASELINE, TRIAL_COLUMNS
from study.sca.variants import NEW_SEED

_MOST_LEVELS = 6
_BINS = 4
_SHUFFLES = 20_000
_COLUMNS = ("space", "outcome", "hyperparameter", "value", "models", "with_outcome", "share")


def hyperparameter_effects(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """Which hyperparameter values go with good models, and with models that more data hurt.

    A row per `space`, `outcome`, `hyperparameter` and `value`: of the `models` with that value,
    `with_outcome` have the outcome, which is a `share` of them. The outcome `good` is recovering
    the key at the smallest size; `regressed` is being hurt by a larger one, among swept models.
    `params`, and any column that is no trial column, counts as a hyperparameter.

    `p_value` is that of a permutation test per hyperparameter, times the number of hyperparameters
    tested for that space and outcome (Bonferroni's correction), and is `significant` up to 5%. It
    is null for a guided search, whose models are not independent.
    """
    trials = trials[~is_width_sweep(trials)]
    rows = outcomes(trials)
    baselines = rows[rows["variant"] == BASELINE]
    models = baselines.sort_values(["profiling_size", "repeat"]).drop_duplicates("unit")
    regressed = baseline_regressions(trials, rule)[[*MODEL, "regressed"]]
    swept = models.drop(columns="regressed", errors="ignore").merge(regressed, on=MODEL)
    names = [name for name in trials if name not in (*TRIAL_COLUMNS, "run", "score")] + ["params"]
    effects = []
    for outcome, flag, table in (("good", "recovered", models), ("regressed", "regressed", swept)):
        for space, own in table.groupby("space"):
            counts = {
                name: own[flag].groupby(levels, observed=True).agg(["size", "sum"])
                for name in names
                if (levels := _levels(column(own, str(name)))).nunique() > 1
            }
            guided = (column(own, "search") == "optuna").any()
            for name, count in counts.items():
                p_value = np.nan if guided else min(_permutation_test(count) * len(counts), 1)
                effects += [
                    (space, outcome, name, value, size, hits, hits / size, p_value)
                    for value, size, hits in count.itertuples()
                ]
    table = pd.DataFrame(effects, columns=[*_COLUMNS, "p_value"])
    return table.assign(significant=table["p_value"] <= ALPHA)


def baseline_regressions(trials: pd.DataFrame, rule: RegimeRule) -> pd.DataFrame:
    """The baselines' `find_trends`, and whether each `regressed`: whether more data hurt it.

    Models that never recovered the key had none to lose, and are left out. Those that were judged
    together count once.
    """
    trends = find_trends(trials[trials["variant"].isin([BASELINE, NEW_SEED])], rule)
    trends = trends[(trends["trend"] != Trend.NEVER_RECOVERED) & trends["same_as"].isna()]
    trends = trends.astype({"model": trials["model"].dtype})
    return trends.assign(regressed=trends["trend"].isin(REGRESSED))


def _levels(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Ordered labels. Many numbers are put into quarters; many names are notes, and are dropped."""
    if pd.api.types.infer_dtype(values) not in ("integer", "floating", "mixed-integer-float"):
        names = values.astype(str)
        return names if names.nunique() <= 2 * _MOST_LEVELS else names.where(names.isna())
    numbers = values.astype(float).where(np.isfinite(values.astype(float)))
    is_many = numbers.nunique() > _MOST_LEVELS
    bins = pd.qcut(numbers, _BINS, labels=False, duplicates="drop") if is_many else numbers
    spans = numbers.groupby(bins).agg(["min", "max"])
    labels = {
        level: f"{low:,.10g}" if low == high else f"{low:,.10g} to {high:,.10g}"
        for level, low, high in spans.itertuples()
    }
    in_order = pd.CategoricalDtype(list(dict.fromkeys(labels.values())), ordered=True)
    return bins.map(labels).astype(in_order)


def _permutation_test(count: pd.DataFrame) -> float:
    """The p-value for an outcome being spread this unevenly over a hyperparameter's values.

    `count` has a row per value: its models (`size`) and those with the outcome (`sum`). The
    statistic Σ sum² / size orders tables as Pearson's χ² does. Shuffling the outcomes among the
    models gives p = (1 + shuffles at least as uneven) / (1 + shuffles).
    """
    sizes, hits = count["size"].to_numpy(), count["sum"].to_numpy()
    if hits.sum() in (0, sizes.sum()):
        return 1.0
    rng = np.random.default_rng(0)
    shuffled = rng.multivariate_hypergeometric(sizes, int(hits.sum()), _SHUFFLES)
    as_uneven = (shuffled**2 / sizes).sum(axis=1) >= (hits**2 / sizes).sum() - 1e-9
    return float((as_uneven.sum() + 1) / (_SHUFFLES + 1))
