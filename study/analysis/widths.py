"""A width sweep's curves: one configuration at every width, size and seed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from study.analysis.outcomes import column, is_width_sweep, outcomes
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, classify_regimes, interpolation_points
from study.records.rows import Status
from study.reporting.terms import ALPHA
from study.sca.rows import BASELINE

LINE = ["space", "variant", "profiling_size"]
"""The columns that name one curve."""
_COLUMNS = (
    *(*LINE, "width", "params", "seeds", "seeds_recovered", "tn", "at_least", "tn_low", "tn_high"),
    *("seed_noise", "ge", "train_error", "val_loss", "fit", "regime", "interpolation_width"),
)


def width_curves(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """A row per space, variant, size and `width`, from the rows whose `search` is "widths".

    `tn` is the geometric mean over the seeds. One that does not recover the key counts at the
    budget, and makes it a lower bound (`at_least`). A training that collapsed or diverged says
    nothing about capacity, and is left out. `seed_noise` is the standard deviation s of log TN:
    the width's own, or the curve's pooled one if that is larger. With n seeds, and Student's t,

        tn_low, tn_high = tn × exp(∓ t(n) × s / √n)

    is a 95% interval. `interpolation_width` is the curve's `interpolation_points`, as a width.
    """
    swept = trials[is_width_sweep(trials) & (trials["status"] == Status.OK)]
    swept = swept.assign(width=pd.to_numeric(swept["model"], errors="coerce")).dropna(
        subset="width"
    )
    if (rows := outcomes(swept)).empty:
        return pd.DataFrame(columns=_COLUMNS)
    regimes = classify_regimes(rows, rule)
    rows = rows.assign(
        regime=regimes["regime"],
        fit=regimes["fit"],
        log_tn=np.log(rows["effort"].where(rows["recovered"], rows["budget"]).astype(float)),
        at_least=rows["at_least"] | ~rows["recovered"],
        train_error=1 - column(rows, "train_accuracy"),
        **{name: column(rows, name) for name in ("params", "val_loss")},
    )
    curves = [_curve(own, rule) for _, own in rows.groupby(LINE)]
    return pd.concat(curves, ignore_index=True)[list(_COLUMNS)]


def _curve(rows: pd.DataFrame, rule: RegimeRule) -> pd.DataFrame:
    means: Any = {name: (name, "mean") for name in ("log_tn", "train_error", "val_loss", "fit")}
    points: pd.DataFrame = rows.groupby([*LINE, "width"], as_index=False).agg(
        params=("params", "max"),
        seeds=("recovered", "size"),
        seeds_recovered=("recovered", "sum"),
        at_least=("at_least", "any"),
        variance=("log_tn", "var"),
        ge=("final_ge", "median"),
        regime=("regime", lambda regimes: next(iter(regimes.mode()), None)),
        **means,
    )
    tn, seeds = np.exp(points["log_tn"]), points["seeds"]
    # Seeds that all end at the budget agree only because of it.
    pooled = points.loc[points["seeds_recovered"] > 0, "variance"].mean()
    # TN is a whole number, so seeds can agree by rounding alone.
    variance = np.maximum(points["variance"], pooled) + 1 / (12 * tn**2)
    margin = stats.t.isf(ALPHA / 2, seeds) * np.sqrt(variance / seeds)
    return points.assign(
        width=points["width"].astype(int),
        tn=tn,
        tn_low=tn / np.exp(margin),
        tn_high=tn * np.exp(margin),
        seed_noise=np.sqrt(variance),
        interpolation_width=_interpolation_width(rows, rule),
    )


def _interpolation_width(rows: pd.DataFrame, rule: RegimeRule) -> float:
    points = interpolation_points(rows.assign(variant=BASELINE), rule).dropna(subset="estimate")
    if points.empty:
        return np.nan
    around = rows["params"].isin(points[["largest_below", "smallest_fitting"]].iloc[0])
    return float(stats.gmean(rows.loc[around, "width"].unique()))
