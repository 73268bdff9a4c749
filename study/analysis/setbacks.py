"""Whether more data hurt a model: the one rule of the scheduler and of the report.

A model *seems* hurt if a larger size loses the key, or needs over 1.2 times the traces of a smaller
one. It *is* hurt if that exceeds seed noise, on the seeds of its sweep or on new ones. Since this
decides what is trained next, it reads the selection sets only.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from typing import Any

import pandas as pd
from scipy import stats

from study.analysis.sizes import FALSE_REGRESSION_RATE, Cell, Seed, cells_of, mean_log, seed_noise
from study.records.rows import Status
from study.reporting.terms import ALPHA
from study.sca.metrics.scores import NOTABLE_RATIO, Score, better_score, selection_sets
from study.sca.rows import TRIAL_COLUMNS, Row

NEW_SEEDS = 3
"""At each of the two sizes of a seeming setback."""
_TESTED_RATE = 0.8 * ALPHA
"""Of the two tests together. The rest allows for log TN being capped, and not quite normal."""


class Regression(StrEnum):
    """Whether a model had a setback at a larger size, and how sure that is."""

    NONE = "none"
    REAL = "exceeds seed noise"
    WITHIN_NOISE = "within seed noise"
    UNMEASURED = "seed noise unmeasured"


@dataclass(frozen=True)
class Setback:
    before: Cell
    after: Cell
    regression: Regression
    is_retrained: bool = False
    """If so, the two cells are those of the new seeds."""

    @property
    def is_confirmed(self) -> bool:
        return self.regression is Regression.REAL

    @property
    def sizes(self) -> tuple[int, int]:
        return self.before.profiling_size, self.after.profiling_size


def find_setback(sweep: Iterable[Seed], new: Sequence[Seed]) -> Setback | None:
    """One configuration's worst confirmed setback, or else its worst seeming one.

    The `sweep` confirms a setback if the two sizes' intervals are disjoint. Otherwise the `new`
    seeds alone judge, since the sweep's were picked for showing it. Between them, the two tests
    confirm a setback for at most 5% of the models that have none.
    """
    cells = cells_of(sweep)
    seeming = seeming_setbacks(cells)
    if not seeming:
        return None
    for small, large in seeming:
        if large.tn_low > small.tn_high:
            return Setback(small, large, Regression.REAL)
    pairs = [[_at(new, cell.profiling_size) for cell in pair] for pair in seeming]
    if min(map(len, pairs[0])) < NEW_SEEDS:
        small, large = seeming[0]
        is_unmeasured = math.isnan(small.tn_low + large.tn_low)
        return Setback(
            small, large, Regression.UNMEASURED if is_unmeasured else Regression.WITHIN_NOISE
        )
    # A run that was extended may have new seeds for other pairs too.
    retrained = [pair for pair in pairs if min(map(len, pair)) >= NEW_SEEDS]
    spent = FALSE_REGRESSION_RATE if any(not math.isnan(cell.tn_low) for cell in cells) else 0
    rate = (_TESTED_RATE - spent) / len(retrained)
    judged = [_retested(first, second, rate) for first, second in retrained]
    return next((each for each in judged if each.is_confirmed), judged[0])


def seeming_setbacks(cells: Sequence[Cell]) -> list[tuple[Cell, Cell]]:
    """The pairs of a smaller size and a larger one that does worse, the worst first."""
    pairs = (pair for pair in combinations(cells, 2) if is_setback(*pair))
    return sorted(pairs, key=_severity, reverse=True)


def is_setback(small: Cell, large: Cell) -> bool:
    is_worse = math.isinf(large.tn) or large.tn > NOTABLE_RATIO * small.tn
    return is_worse and not math.isinf(small.tn)


def deciding_score(row: Row, is_paper: bool) -> Score:
    """The better one, since an attacker may use either. The paper's protocol has only its own."""
    return Score.POSTERIOR if is_paper else better_score(row)


def selection_seed(row: Row, is_paper: bool) -> Seed:
    """A training as `find_setback` reads it."""
    sets = selection_sets(row, deciding_score(row, is_paper))
    tn = sets.tn if row["status"] == Status.OK else None
    return Seed(
        profiling_size=row["profiling_size"],
        screening=row["screening"],
        status=row["status"],
        recovered=tn is not None,
        effort=math.inf if tn is None else tn,
        budget=sets.budget,
        at_least=tn is not None and sets.broken < len(sets.set_tn),
        final_ge=sets.ge,
    )


def has_sets(row: Mapping[Any, Any]) -> bool:
    """Whether it has results per attack set, as a study's own rows do."""
    counts = (row.get(name) for name in ("attack_sets", "selection_sets", "attack_traces"))
    lists = (row.get(score.column(name)) for score in Score for name in ("set_ge", "set_tn"))
    return all(map(pd.notna, counts)) and all(map(pd.api.types.is_list_like, lists))


def configuration_key(row: Mapping[Any, Any]) -> Hashable:
    """Equal for models that differ in nothing but their seeds, which are judged together.

    A table from elsewhere may leave hyperparameters out, so each of its models stands alone.
    """
    if not has_sets(row) or pd.isna(row.get("network")):
        return row["space"], row["model"]
    names = (name for name in row if name not in TRIAL_COLUMNS or name in ("space", "params"))
    return frozenset((name, str(row[name])) for name in names if name != "journal")


def _at(seeds: Iterable[Seed], size: int) -> list[Seed]:
    return [seed for seed in seeds if seed.profiling_size == size]


def _retested(first: Sequence[Seed], second: Sequence[Seed], rate: float) -> Setback:
    """A one-sided t-test on log TN, with `_extended` figures for unrecovered keys."""
    before, after = cells_of([*first, *second])
    is_real = is_setback(before, after)
    if is_real:
        first, second = list(map(_extended, first)), list(map(_extended, second))
        variance, freedom = seed_noise([first, second])
        error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
        is_real = mean_log(second) - mean_log(first) > stats.t.isf(rate, freedom) * error
    regression = Regression.REAL if is_real else Regression.WITHIN_NOISE
    return Setback(before, after, regression, is_retrained=True)


def _extended(seed: Seed) -> Seed:
    """An unrecovered key as needing the budget once for each bit of its GE, if that is known.

    At the budget alone, a key that is lost for good would not differ from one that is just missed.
    """
    if seed.recovered or math.isnan(seed.final_ge):
        return seed
    return seed._replace(recovered=True, effort=seed.budget * max(math.log2(seed.final_ge), 1))


def _severity(setback: tuple[Cell, Cell]) -> tuple[float, int, bool, float]:
    """The rise in TN. Ties go to the larger size, a start that is no screen, the better start."""
    small, large = setback
    rise = math.inf if math.isinf(large.tn) else large.tn / small.tn
    return rise, large.profiling_size, not small.screening, -small.tn
