"""Each model at each profiling size, summed up over its seeds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, geometric_mean, median, mode
from typing import Any

import pandas as pd
from scipy import stats

from study.analysis.outcomes import MODEL, column
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, outcomes_with_regime
from study.records.rows import Status
from study.reporting.terms import ALPHA, Regime

FALSE_REGRESSION_RATE = 0.02
"""At most this share of models get a real regression from seed noise alone."""


@dataclass(frozen=True)
class Cell:
    """One model and variant at one size, over its seeds."""

    profiling_size: int
    seeds: int
    seeds_recovered: int
    tn: float
    """The geometric mean. Infinite unless at least half of the seeds recover the key."""
    at_least: bool
    best_tn: float
    """Of the best seed."""
    ge: float
    status: str
    regime: Regime | None
    screening: bool
    tn_low: float = math.nan
    tn_high: float = math.nan


def size_summary(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """TN over the seeds, with its 95% interval: a row per model, variant and size.

    The columns are those that name the model, `variant`, `params`, and the fields of `Cell`. `tn`
    is the geometric mean over the seeds, in which one that does not recover the key counts at the
    budget and makes it a lower bound (`at_least`). `ge` is their median. The interval needs several
    seeds:

        tn_low, tn_high = exp(mean of log TN ∓ t × s / √seeds)

    Here s² is the variance of log TN between seeds, pooled over the model's sizes, and t is
    Student's quantile, widened where there are many sizes. `tn_high` is infinite unless every seed
    recovers the key.
    """
    names = [*MODEL, "variant", "params", *Cell.__dataclass_fields__]
    rows = [{**key, **vars(cell)} for key, cells in size_series(trials, rule) for cell in cells]
    return pd.DataFrame(rows, columns=names)


def size_series(trials: pd.DataFrame, rule: RegimeRule) -> list[tuple[dict[str, Any], list[Cell]]]:
    """Per model and variant: the columns that name it, and its cells from small to large."""
    rows = outcomes_with_regime(trials, rule).assign(params=lambda rows: column(rows, "params"))
    needed = [*MODEL, "unit", "variant", "params", "profiling_size", "screening", "status"]
    needed += ["regime", "recovered", "effort", "budget", "at_least", "final_ge"]
    grouped: dict[Any, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows[needed].itertuples():
        grouped[row.unit, row.variant][int(str(row.profiling_size))].append(row)
    series = []
    for by_size in grouped.values():
        # The screening row was lucky, so it stands only where no other seed does.
        in_order = [by_size[size] for size in sorted(by_size)]
        seeds = [[row for row in own if not row.screening] or own for own in in_order]
        key = {name: getattr(seeds[0][0], name) for name in (*MODEL, "variant", "params")}
        series.append((key, _with_intervals([_cell(each) for each in seeds], seeds)))
    return series


def _cell(seeds: Sequence[Any]) -> Cell:
    recovered = sum(row.recovered for row in seeds)
    regimes = [Regime(row.regime) for row in seeds if isinstance(row.regime, str)]
    mostly = 2 * recovered >= len(seeds)
    if mostly:
        tn = seeds[0].effort if len(seeds) == 1 else geometric_mean(map(_capped, seeds))
        status = Status.OK.value
    else:
        tn, status = math.inf, mode(row.status for row in seeds if not row.recovered)
    return Cell(
        profiling_size=seeds[0].profiling_size,
        seeds=len(seeds),
        seeds_recovered=recovered,
        tn=tn,
        at_least=mostly and any(row.at_least or not row.recovered for row in seeds),
        best_tn=min(row.effort for row in seeds),
        ge=median(row.final_ge for row in seeds),
        status=status,
        regime=mode(regimes) if regimes else None,
        screening=seeds[0].screening,
    )


def _capped(row: Any) -> float:
    """A training's TN, or the budget if it did not recover the key."""
    return float(row.effort if row.recovered else row.budget)


def _with_intervals(cells: list[Cell], seeds: Sequence[Sequence[Any]]) -> list[Cell]:
    """One model's cells with the intervals of `size_summary`. `seeds` has each cell's rows.

    Seed noise is pooled over the sizes at which any seed recovers the key, since three seeds alone
    say little about it:

        s² = Σ (log TN − its size's mean)² / freedom,    freedom = Σ (seeds − 1)

    A screening row gets no interval.
    """
    logs = [[math.log(_capped(row)) for row in each] for each in seeds]
    varying = [values for values, cell in zip(logs, cells, strict=True) if cell.seeds_recovered]
    freedom = sum(len(values) - 1 for values in varying)
    if not freedom:
        return cells
    variance = sum((value - fmean(values)) ** 2 for values in varying for value in values) / freedom
    bounded = []
    for cell, values in zip(cells, logs, strict=True):
        margin = _t_quantile(freedom, len(cells)) * math.sqrt(variance / cell.seeds)
        high = math.exp(fmean(values) + margin) if cell.seeds_recovered == cell.seeds else math.inf
        interval = replace(cell, tn_low=math.exp(fmean(values) - margin), tn_high=high)
        bounded.append(cell if cell.screening else interval)
    return bounded


@cache
def _t_quantile(freedom: int, sizes: int) -> float:
    """The half-width of a 95% interval in standard errors, widened for many sizes.

    Two intervals of q standard errors are disjoint when their difference has a t statistic above q
    × √2. So q is at least t(`FALSE_REGRESSION_RATE` / pairs of sizes) / √2, by Bonferroni's bound.
    """
    pairs = max(math.comb(sizes, 2), 1)
    any_pair = stats.t.isf(FALSE_REGRESSION_RATE / pairs, freedom) / math.sqrt(2)
    return float(max(stats.t.isf(ALPHA / 2, freedom), any_pair))
