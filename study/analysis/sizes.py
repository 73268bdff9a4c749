"""Each model at each profiling size, summed up over its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, geometric_mean, median, mode
from typing import Any, NamedTuple

import pandas as pd
from scipy import stats

from study.analysis.outcomes import MODEL, column
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, TrainLonger, outcomes_with_regime
from study.records.rows import Status
from study.reporting.terms import ALPHA, Regime

FALSE_REGRESSION_RATE = 0.02
"""At most this share of models get a real regression from seed noise alone."""


class Seed(NamedTuple):
    """One training, in the columns of `outcomes_with_regime`."""

    profiling_size: int
    screening: bool
    status: str
    recovered: bool
    effort: float
    budget: float
    at_least: bool
    final_ge: float
    regime: str | None = None
    train_longer: str = TrainLonger.NO.value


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
    train_longer: str = TrainLonger.NO.value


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
    keys: dict[Any, dict[str, Any]] = {}
    grouped: dict[Any, list[Seed]] = defaultdict(list)
    names = [*MODEL, "variant", "params"]
    labels = rows[["unit", "variant", *names]].itertuples(index=False, name=None)
    for (unit, variant, *values), seed in zip(labels, seeds_in(rows), strict=True):
        keys.setdefault((unit, variant), dict(zip(names, values, strict=True)))
        grouped[unit, variant].append(seed)
    return [(keys[series], cells_of(seeds)) for series, seeds in grouped.items()]


def seeds_in(rows: pd.DataFrame) -> list[Seed]:
    return list(map(Seed._make, rows[list(Seed._fields)].itertuples(index=False, name=None)))


def cells_of(seeds: Iterable[Seed]) -> list[Cell]:
    """One model's cells, from small to large."""
    by_size = defaultdict(list)
    for seed in seeds:
        by_size[seed.profiling_size].append(seed)
    # The screening row was lucky, so it stands only where no other seed does.
    in_order = [by_size[size] for size in sorted(by_size)]
    fair = [[seed for seed in own if not seed.screening] or own for own in in_order]
    return _with_intervals([_cell(each) for each in fair], fair)


def seed_noise(sizes: Iterable[Sequence[Seed]]) -> tuple[float, int]:
    """The variance of log TN between one model's seeds, and its degrees of freedom.

    It is pooled over the sizes at which any seed recovers the key, since three seeds alone say
    little about it:

        s² = Σ (log TN − its size's mean)² / freedom,    freedom = Σ (seeds − 1)
    """
    varying = [own for own in sizes if any(seed.recovered and not seed.screening for seed in own)]
    freedom = sum(len(own) - 1 for own in varying)
    squares = ((math.log(_capped(seed)) - mean_log(own)) ** 2 for own in varying for seed in own)
    return math.fsum(squares) / freedom if freedom else math.nan, freedom


def mean_log(seeds: Sequence[Seed]) -> float:
    return fmean(math.log(_capped(seed)) for seed in seeds)


def _cell(seeds: Sequence[Seed]) -> Cell:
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
        train_longer=mode(row.train_longer for row in seeds),
    )


def _capped(row: Seed) -> float:
    """A training's TN, or the budget if it did not recover the key."""
    return float(row.effort if row.recovered else row.budget)


def _with_intervals(cells: list[Cell], seeds: Sequence[Sequence[Seed]]) -> list[Cell]:
    """One model's cells with the intervals of `size_summary`. A screening row gets none."""
    variance, freedom = seed_noise(seeds)
    if not freedom:
        return cells
    bounded = []
    for cell, centre in zip(cells, map(mean_log, seeds), strict=True):
        margin = _t_quantile(freedom, len(cells)) * math.sqrt(variance / cell.seeds)
        high = math.exp(centre + margin) if cell.seeds_recovered == cell.seeds else math.inf
        interval = replace(cell, tn_low=math.exp(centre - margin), tn_high=high)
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
