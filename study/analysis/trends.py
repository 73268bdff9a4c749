"""What more profiling traces did to each model."""

import math
from collections.abc import Sequence
from enum import StrEnum
from itertools import combinations, groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.censored import Ratio, ratio_of
from study.analysis.outcomes import MODEL, fair_baselines, outcomes, tn_text
from study.analysis.regimes import DEFAULT_RULE, RegimeRule
from study.analysis.sizes import Cell, size_series
from study.records.rows import Status
from study.reporting.terms import Regime
from study.sca.metrics.scores import NOTABLE_RATIO
from study.sca.tweaks import Tweak


class Trend(StrEnum):
    HELPED = "helped"
    SATURATED = "saturated"
    HURT = "hurt"
    LOST_KEY = "lost the key"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    INCONCLUSIVE = "inconclusive"
    NEVER_RECOVERED = "never recovered"


class Regression(StrEnum):
    """Whether a model had a setback at a larger size, and how sure that is."""

    NONE = "none"
    REAL = "exceeds seed noise"
    WITHIN_NOISE = "within seed noise"
    UNMEASURED = "seed noise unmeasured"


REGRESSED = (Trend.HURT, Trend.LOST_KEY, Trend.COLLAPSED, Trend.DIVERGED)

_COLUMNS = (
    *(*MODEL, "variant", "params", "trend", "regression", "tn_rose", "key_lost", "worst_size"),
    *("ends_better", "saturates_at", "seeds_measured", "sizes", "tn_path", "regime_path"),
    "explanation",
)
# The numbers are those of the steps in the paper's section 3.2.
_HELPED = {
    Regime.UNDER: "8a: under-parameterized and short of traces, so more of them cut its"
    " estimation error.",
    Regime.OVER: "8b: over-parameterized with sound hyperparameters, so more traces cut its"
    " estimation error.",
    Regime.CRITICAL: "8c: critical, but more traces cut its estimation error without upsetting it.",
    None: "8: more traces cut its estimation error.",
}
_CRITICAL_SETBACK = "9b: a model in the critical regime is fragile, and the added traces skewed it."
_OTHER_SETBACK = (
    "9a: its hyperparameters do not suit the larger set (assumption error). Adjust them."
)


def find_trends(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """What more profiling traces did to each model: steps 7 to 9 of the paper's section 3.2.

    A row per model and variant that was trained at two sizes or more, from `size_summary`. A
    setback is a size that loses the key, or needs over 1.2 times the traces of some smaller size.
    It exceeds seed noise if the two sizes' intervals are disjoint.

      trend, explanation       a `Trend`, and the paper's reason for it
      regression, worst_size   a `Regression`, and the size of the worst setback
      saturates_at             without setbacks, the first size with no notable gain beyond it
      tn_rose, key_lost        whether any step raised TN at all, or lost the key
      ends_better              whether the largest size beats the smallest by 1.2 times
      seeds_measured           whether any size has an interval
      sizes, tn_path, regime_path    the course from small to large, as text
    """
    rows = [
        {**key, **_trend(cells)}
        for key, cells in size_series(trials, rule)
        if len(cells) > 1 and key["variant"] not in list(Tweak)
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.astype(dict.fromkeys(("byte", "params", "worst_size", "saturates_at"), "Int64"))


def data_effect(trials: pd.DataFrame) -> pd.DataFrame:
    """By what factor more profiling traces change TN, over all baselines of a space.

    A row per space: `tn_ratio` is TN at the largest size (`to_size`) over TN at the smallest
    (`from_size`), paired by model and seed, so below 1 more data helps. Screening rows are left
    out. `censored.paired_ratio` gives the ratio, `low`, `high`, `p_value` and `bound`.
    """
    effects = []
    for space, fair in fair_baselines(outcomes(trials)).groupby("space"):
        smallest, largest = fair["profiling_size"].min(), fair["profiling_size"].max()
        first, last = (fair[fair["profiling_size"] == size] for size in (smallest, largest))
        pairs = first.merge(last, on=["unit", "repeat"], suffixes=("", "_last"))
        if smallest < largest and len(pairs):
            models = pairs["unit"].nunique()
            effects.append((space, smallest, largest, models, *ratio_of(pairs, "_last")))
    return pd.DataFrame(
        effects, columns=["space", "from_size", "to_size", "models", *Ratio._fields]
    )


def _trend(cells: Sequence[Cell]) -> dict[str, Any]:
    """The columns of `find_trends` for one model, from its cells in order of size."""
    setbacks = [pair for pair in combinations(cells, 2) if _is_setback(*pair)]
    real = [(small, large) for small, large in setbacks if large.tn_low > small.tn_high]
    details: dict[str, Any]
    if setbacks:
        before, worst = max(real or setbacks, key=_severity)
        regression = Regression.REAL if real else Regression.WITHIN_NOISE
        if math.isnan(before.tn_low + worst.tn_low):
            regression = Regression.UNMEASURED
        recovers_later = math.isinf(worst.tn) and not math.isinf(cells[-1].tn)
        trend, explanation = _explain_setback(before, worst, regression, recovers_later)
        details = {"regression": regression.value, "worst_size": worst.profiling_size}
    else:
        trend, explanation, saturates_at = _explain_progress(cells)
        details = {"regression": Regression.NONE.value, "saturates_at": saturates_at}
    steps = pairwise(cells)
    regimes = [regime for regime, _ in groupby(cell.regime for cell in cells if cell.regime)]
    return {
        **details,
        "trend": trend.value,
        "tn_rose": any(large.tn > small.tn or _is_setback(small, large) for small, large in steps),
        "key_lost": any(math.isinf(large.tn) for _, large in setbacks),
        "ends_better": NOTABLE_RATIO * cells[-1].tn < cells[0].tn,
        "seeds_measured": any(not math.isnan(cell.tn_low) for cell in cells),
        "sizes": " → ".join(f"{cell.profiling_size:,}" for cell in cells),
        "tn_path": " → ".join(tn_text(cell.tn, cell.at_least) for cell in cells),
        "regime_path": " → ".join(regimes),
        "explanation": explanation,
    }


def _is_setback(small: Cell, large: Cell) -> bool:
    is_worse = math.isinf(large.tn) or large.tn > NOTABLE_RATIO * small.tn
    return is_worse and not math.isinf(small.tn)


def _severity(setback: tuple[Cell, Cell]) -> tuple[float, int, bool]:
    """The rise in TN. Ties go to the larger size, then to a start that is no screening run."""
    small, large = setback
    return large.tn / small.tn, large.profiling_size, not small.screening


def _explain_setback(
    before: Cell, worst: Cell, regression: Regression, recovers_later: bool
) -> tuple[Trend, str]:
    where = f"at {worst.profiling_size:,} traces"
    if worst.status != Status.OK:
        advice = "That is no overfitting: try a lower learning rate."
        return Trend(worst.status), f"The training {worst.status} {where}. {advice}"
    if regression is Regression.WITHIN_NOISE:
        return Trend.INCONCLUSIVE, f"It did worse {where}, but no more than its seeds differ."
    is_critical = Regime.CRITICAL in (before.regime, worst.regime)
    reason = _CRITICAL_SETBACK if is_critical else _OTHER_SETBACK
    if recovers_later:
        reason += " A still larger size recovers the key again."
    if before.screening:
        reason += " Or its screening run, chosen for being good, was lucky."
    elif regression is Regression.UNMEASURED:
        reason += " Or it is seed noise, which is unmeasured."
    return Trend.LOST_KEY if math.isinf(worst.tn) else Trend.HURT, reason


def _explain_progress(cells: Sequence[Cell]) -> tuple[Trend, str, int | None]:
    """For a model without setbacks: its trend, the reason, and the size where it saturates."""
    efforts = np.array([cell.tn for cell in cells])
    if np.isinf(efforts).all():
        if any(cell.seeds_recovered for cell in cells):
            return Trend.INCONCLUSIVE, "Only a minority of its seeds recovers the key.", None
        broken = " or ".join(sorted({cell.status for cell in cells} - {Status.OK}))
        reason = f", and trainings {broken}" if broken else " within the attack budget"
        return Trend.NEVER_RECOVERED, f"No size recovered the key{reason}.", None
    if np.isnan(efforts[0]):
        return Trend.INCONCLUSIVE, "Every size recovered the key, and the table has no TN.", None
    # The sizes that no larger one notably improves on.
    settled = [at for at, tn in enumerate(efforts[:-1]) if tn <= NOTABLE_RATIO * efforts[at:].min()]
    size = cells[settled[0]].profiling_size if settled else None
    if settled and 2 * settled[0] < len(cells):
        reason = (
            f"Beyond {size:,} traces, more gave it little: its limit is the model or the noise."
        )
        return Trend.SATURATED, reason, size
    return Trend.HELPED, _HELPED[cells[0].regime], size
