"""What more profiling traces did to each model."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.censored import Ratio, ratio_of
from study.analysis.courses import Course, courses
from study.analysis.outcomes import MODEL, fair_baselines, outcomes, tn_text
from study.analysis.regimes import DEFAULT_RULE, TRAIN_LONGER_REASONS, RegimeRule
from study.analysis.setbacks import (
    NEW_SEEDS,
    Regression,
    Setback,
    find_setback,
    is_setback,
    seeming_setbacks,
)
from study.analysis.sizes import Cell, cells_of
from study.records.rows import Status
from study.reporting.terms import Regime
from study.sca.metrics.scores import NOTABLE_RATIO
from study.words import listed

__all__ = ["REGRESSED", "Regression", "Trend", "data_effect", "find_trends"]


class Trend(StrEnum):
    HELPED = "helped"
    SATURATED = "saturated"
    HURT = "hurt"
    LOST_KEY = "lost the key"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    INCONCLUSIVE = "inconclusive"
    NEVER_RECOVERED = "never recovered"


REGRESSED = (Trend.HURT, Trend.LOST_KEY, Trend.COLLAPSED, Trend.DIVERGED)
"""The trends of a model that more data hurt."""

_COLUMNS = (
    *(*MODEL, "variant", "params", "trend", "regression", "tn_rose", "key_lost", "worst_size"),
    *("ends_better", "saturates_at", "seeds_measured", "sizes", "tn_path", "regime_path"),
    *("explanation", "size_before", "retrained", "same_as"),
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
_HELPED_UNFITTED = "8a: it does not fit its traces yet, and more of them cut its estimation error."
_OTHER_SCORE = "It recovers the key only under the other score, or only on the selection sets."
_SATURATED_WIDTH = (
    "Beyond {size:,} traces, more gave it little. They may have moved the peak towards this width."
)
_CRITICAL_SETBACK = "9b: a model in the critical regime is fragile, and the added traces skewed it."
_OTHER_SETBACK = (
    "9a: its hyperparameters do not suit the larger set (assumption error). Adjust them."
)


def find_trends(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """What more profiling traces did to each model: steps 7 to 9 of the paper's section 3.2.

    A row per model and variant that was trained at two sizes or more. Whether more data hurt it is
    decided by `setbacks.find_setback`, whatever the score of the table. Models with the same
    hyperparameters are judged together.

      trend, explanation       a `Trend`, and the paper's reason for it
      regression               a `Regression`. The model is hurt if it exceeds seed noise.
      size_before, worst_size  the two sizes of that setback
      retrained                whether new seeds judged it
      same_as                  the first model with these hyperparameters, if that is another
      saturates_at             without setbacks, the first size with no notable gain beyond it
      seeds_measured           whether any size has an interval

    These are plain facts of the model's own rows in `size_summary`:

      tn_rose, key_lost        whether any step raised TN at all, or lost the key
      ends_better              whether the largest size beats the smallest by 1.2 times
      sizes, tn_path, regime_path    the course from small to large, as text
    """
    configurations = defaultdict(list)
    for course in courses(trials, rule):
        configurations[course.configuration].append(course)
    rows = []
    for twins in configurations.values():
        shared, first = _judged(twins), twins[0]
        for course in twins:
            same_as = None if course is first else first.names["model"]
            rows.append(
                course.names | shared | _facts(cells_of(course.shown)) | {"same_as": same_as}
            )
    table = pd.DataFrame(rows, columns=_COLUMNS).sort_values([*MODEL, "variant"], ignore_index=True)
    whole = ["byte", "params", "size_before", "worst_size", "saturates_at"]
    whole += ["same_as"] if pd.api.types.is_integer_dtype(trials["model"]) else []
    return table.astype(dict.fromkeys(whole, "Int64"))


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


def _judged(twins: Sequence[Course]) -> dict[str, Any]:
    """The columns that the models of one configuration share."""
    cells = cells_of(seed for each in twins for seed in each.shown)
    setback = find_setback(
        (seed for each in twins for seed in each.deciding),
        [seed for each in twins for seed in each.new],
    )
    trend, explanation, saturates_at = _explain(cells, setback)
    if trend is Trend.NEVER_RECOVERED and any(s.recovered for each in twins for s in each.deciding):
        trend, explanation = Trend.INCONCLUSIVE, _OTHER_SCORE
    if trend is Trend.SATURATED and twins[0].is_width:
        explanation = _SATURATED_WIDTH.format(size=saturates_at)
    sentences = [explanation]
    if unfitted := [cell for cell in cells if cell.train_longer in TRAIN_LONGER_REASONS]:
        size, why = unfitted[-1].profiling_size, TRAIN_LONGER_REASONS[unfitted[-1].train_longer]
        sentences.append(f"At {size:,} traces it is {why}: train it longer.")
    if len(twins) > 1:
        models = listed(str(each.names["model"]) for each in twins)
        sentences.append(f"Models {models} have the same hyperparameters, and are judged together.")
    size_before, worst_size = setback.sizes if setback else (None, None)
    return {
        "trend": trend.value,
        "regression": (setback.regression if setback else Regression.NONE).value,
        "size_before": size_before,
        "worst_size": worst_size,
        "retrained": bool(setback and setback.is_retrained),
        "saturates_at": saturates_at,
        "seeds_measured": any(not math.isnan(cell.tn_low) for cell in cells),
        "explanation": " ".join(sentences),
    }


def _facts(cells: Sequence[Cell]) -> dict[str, Any]:
    steps = pairwise(cells)
    regimes = [regime for regime, _ in groupby(cell.regime for cell in cells if cell.regime)]
    return {
        "tn_rose": any(large.tn > small.tn or is_setback(small, large) for small, large in steps),
        "key_lost": any(math.isinf(large.tn) for _, large in seeming_setbacks(cells)),
        "ends_better": NOTABLE_RATIO * cells[-1].tn < cells[0].tn,
        "sizes": " → ".join(f"{cell.profiling_size:,}" for cell in cells),
        "tn_path": " → ".join(tn_text(cell.tn, cell.at_least) for cell in cells),
        "regime_path": " → ".join(regimes),
    }


def _explain(cells: Sequence[Cell], setback: Setback | None) -> tuple[Trend, str, int | None]:
    """The trend, the reason, and the size where it saturates. `cells` are as the tables show."""
    if setback and setback.is_confirmed:
        return *_diagnose(setback, cells[-1]), None
    if not (shown := seeming_setbacks(cells)):
        trend, reason, size = _explain_progress(cells)
        return trend, f"{reason} {_doubt(setback)}" if setback else reason, size
    if setback:
        return Trend.INCONCLUSIVE, _doubt(setback), None
    reason = (
        f"It does worse at {shown[0][1].profiling_size:,} traces in these figures, but not on the"
        " sets and under the score that decide whether a model is hurt."
    )
    return Trend.INCONCLUSIVE, reason, None


def _diagnose(setback: Setback, last: Cell) -> tuple[Trend, str]:
    before, worst = setback.before, setback.after
    seeds = f"{NEW_SEEDS} new seeds" if setback.is_retrained else "Its seeds"
    proof = f"{seeds} confirm it: {_figures(setback)}."
    if worst.status != Status.OK:
        what = f"The training {worst.status} at {worst.profiling_size:,} traces."
        advice = "That is no overfitting: try a lower learning rate."
        return Trend(worst.status), f"{what} {advice} {proof}"
    is_critical = Regime.CRITICAL in (before.regime, worst.regime)
    reason = f"{_CRITICAL_SETBACK if is_critical else _OTHER_SETBACK} {proof}"
    is_lost = math.isinf(worst.tn)
    if is_lost and last.profiling_size > worst.profiling_size and not math.isinf(last.tn):
        reason += " A still larger size recovers the key again."
    return Trend.LOST_KEY if is_lost else Trend.HURT, reason


def _doubt(setback: Setback) -> str:
    """Why a seeming setback gets no diagnosis."""
    if setback.is_retrained and setback.after.status != Status.OK:
        where = f"{setback.after.status} at {setback.after.profiling_size:,} traces"
        return f"Under new seeds it {where}, which is no overfitting: try a lower learning rate."
    what = "seemed worse" if setback.after.status == Status.OK else setback.after.status
    start = f"It {what} at {setback.after.profiling_size:,} traces"
    if setback.is_retrained and is_setback(setback.before, setback.after):
        seeds = f"So do {NEW_SEEDS} new seeds, but no more than they differ"
        return f"{start}. {seeds}: {_figures(setback)}."
    if setback.is_retrained:
        return f"{start}, but {NEW_SEEDS} new seeds do not confirm that: {_figures(setback)}."
    if setback.regression is Regression.WITHIN_NOISE:
        return f"{start}, but no more than its seeds differ."
    if setback.before.screening:
        return f"{start}, but its screening run was chosen for being good, and may have been lucky."
    return f"{start}, which may be seed noise: that is unmeasured."


def _figures(setback: Setback) -> str:
    def at(cell: Cell) -> str:
        result = "no key" if math.isinf(cell.tn) else f"TN {tn_text(cell.tn, cell.at_least)}"
        return f"{result} at {cell.profiling_size:,}"

    return f"{at(setback.before)} traces, and {at(setback.after)}"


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
    is_unfitted = any(cell.train_longer in TRAIN_LONGER_REASONS for cell in cells)
    if settled and 2 * settled[0] < len(cells):
        if all(cell.at_least for cell in cells[settled[0] :]):
            return Trend.INCONCLUSIVE, f"From {size:,} traces on, its TNs are only bounds.", None
        limit = "" if is_unfitted else ": its limit is the model or the noise"
        return Trend.SATURATED, f"Beyond {size:,} traces, more gave it little{limit}.", size
    if is_unfitted and cells[0].regime is Regime.UNDER:
        return Trend.HELPED, _HELPED_UNFITTED, size
    return Trend.HELPED, _HELPED[cells[0].regime], size
