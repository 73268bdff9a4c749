"""The ratio of paired TNs when some are only known to exceed the budget."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from study.reporting.terms import ALPHA

Floats = NDArray[np.float64]

FEWEST_MODELS = 3
_MOST_GROUPS = 40
"""Beyond this many models, the jackknife leaves them out in groups."""
_RIDGE = 1e-3
"""Keeps the fit finite when one side never recovers the key."""


class Ratio(NamedTuple):
    """The second side's TN over the first's, with its 95% interval. NaN where unknown."""

    tn_ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    bound: str = ""
    """"≥" or "≤" if one side never recovered the key, so that `tn_ratio` only bounds the ratio."""


def ratio_of(pairs: pd.DataFrame, suffix: str) -> Ratio:
    """`paired_ratio` of a table with a row per pair.

    `pairs` is two tables of `outcomes`, merged so that the second's columns end in `suffix`.
    """
    columns = ("effort", f"effort{suffix}", ["budget", f"budget{suffix}"], "unit")
    return paired_ratio(*(np.asarray(pairs[names]) for names in columns))


def paired_ratio(first: Floats, second: Floats, budget: Floats, models: NDArray[Any]) -> Ratio:
    """By what factor TN changes from `first` to `second`, allowing for unrecovered keys.

    Dropping those, or counting them at the budget, would bias the ratio. So log TN is fitted as
    normal and right-censored at the budget (a Tobit model), with a shift between the sides:

        log TN ~ Normal(mean ∓ shift / 2, σ²),    ratio = exp(shift)

    Without censoring that is the geometric mean of the pairs' ratios. The interval is a jackknife
    that leaves out each of the n models in turn, and needs `FEWEST_MODELS`:

        exp(shift ± t(n − 1) × error),    error² = (n − 1) × variance of the n refitted shifts

    With few models that can look surer than the pairs are, so the p-value is the larger of the
    jackknife's and that of a sign test on the pairs.

    `first`, `second` and `models` are shaped (pairs,), and a TN is infinite where the key was not
    recovered. `budget` is shaped (pairs,), or (pairs, 2) for one on each side.

    >>> tn = np.array([100.0, 200, 400])
    >>> round(paired_ratio(tn, tn / 2, np.full(3, 5000.0), np.arange(3)).tn_ratio, 2)
    0.5
    """
    efforts = np.concatenate([first, second])
    censored = np.isinf(efforts)
    logs = np.log(np.where(censored, np.broadcast_to(budget.T, (2, len(first))).ravel(), efforts))
    if censored.all() or np.isnan(logs).any():
        return Ratio()
    bound = "≥" if np.isinf(second).all() else "≤" if np.isinf(first).all() else ""
    groups = np.unique(models, return_inverse=True)[1] % _MOST_GROUPS
    count = int(groups.max()) + 1
    left_out = np.arange(-1, count if count >= FEWEST_MODELS else 0)
    weights = np.tile(groups != left_out[:, None], 2).astype(float)
    # With one side all censored, the budget itself gives the only figure that the data support.
    shift, *partial = _fit_shifts(logs - logs.mean(), censored & (not bound), weights)
    if not partial:
        return Ratio(math.exp(shift), bound=bound)
    error = math.sqrt((count - 1) * np.var(partial)) + 1e-9
    margin = min(stats.t.ppf(1 - ALPHA / 2, count - 1) * error, 50)
    # A pair is decided only where its smaller figure was observed.
    first_logs, second_logs = logs.reshape(2, -1)
    first_seen, second_seen = ~censored.reshape(2, -1)
    better = int((second_seen & (second_logs < first_logs)).sum())
    worse = int((first_seen & (first_logs < second_logs)).sum())
    sign_test = 2 * stats.binom.cdf(worse if shift < 0 else better, better + worse, 0.5)
    p_value = min(max(2 * stats.t.sf(abs(shift) / error, count - 1), sign_test), 1)
    if bound and (shift > 0) != (bound == "≥"):
        p_value = 1.0
    low = 0.0 if bound == "≤" else math.exp(shift - margin)
    high = math.inf if bound == "≥" else math.exp(shift + margin)
    return Ratio(math.exp(shift), low, high, float(p_value), bound)


def _fit_shifts(logs: Floats, censored: NDArray[np.bool_], weights: Floats) -> Floats:
    """The maximum-likelihood shift for each row of weights, by Newton's method.

    `logs` and `censored` are shaped (2 × pairs,), with the first side first, and `weights` (fits, 2
    × pairs). With z = (log TN − its side's mean) / σ, an observed TN adds log φ(z) − log σ to the
    log-likelihood, and a censored one log(1 − Φ(z)). In the parameters (mean / σ, shift / σ, 1 / σ)
    the log-likelihood is concave (Olsen, 1978).
    """
    side = np.repeat([-0.5, 0.5], len(logs) // 2)
    design = np.stack([-np.ones_like(logs), -side, logs], axis=1)
    products = (design[:, :, None] * design[:, None, :]).reshape(-1, 9)
    observed = weights @ ~censored + _RIDGE
    parameters = np.tile([0.0, 0.0, 1 / (logs.std() + 0.1)], (len(weights), 1))
    for _ in range(50):
        slope = parameters @ design.T
        curvature = np.ones_like(slope)
        beyond = slope[:, censored]
        hazard = np.sqrt(2 / np.pi) / special.erfcx(beyond / np.sqrt(2))
        slope[:, censored], curvature[:, censored] = hazard, hazard * (hazard - beyond)
        gradient = -(weights * slope) @ design - _RIDGE * parameters
        hessian = ((weights * curvature) @ products).reshape(-1, 3, 3) + _RIDGE * np.eye(3)
        gradient[:, 2] += observed / parameters[:, 2]
        hessian[:, 2, 2] += observed / parameters[:, 2] ** 2
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        # 1 / σ must stay positive.
        parameters += step / np.maximum(-2 * step[:, 2:] / parameters[:, 2:], 1)
        if np.abs(step).max() < 1e-7:
            break
    shifts: Floats = parameters[:, 1] / parameters[:, 2]
    return shifts
