"""Each model's trainings over the profiling sizes, as the trends need them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from study.analysis.outcomes import MODEL, outcomes
from study.analysis.regimes import RegimeRule, outcomes_with_regime
from study.analysis.setbacks import configuration_key, has_sets, selection_seed
from study.analysis.sizes import Seed, seeds_in
from study.sca.metrics.scores import Score
from study.sca.rows import BASELINE, WIDTHS
from study.sca.tweaks import Tweak
from study.sca.variants import NEW_SEED


@dataclass
class Course:
    """One model and variant, at two sizes or more."""

    names: dict[str, Any] = field(default_factory=dict)
    configuration: Hashable = None
    is_width: bool = False
    """Whether it is one width of a sweep."""
    shown: list[Seed] = field(default_factory=list)
    """On all sets and under the table's score."""
    deciding: list[Seed] = field(default_factory=list)
    """The same trainings, as the scheduler reads them."""
    new: list[Seed] = field(default_factory=list)
    """Those that a seeming setback called for, read in the same way."""


def courses(trials: pd.DataFrame, rule: RegimeRule) -> list[Course]:
    trials = trials.reset_index(drop=True)
    rows = outcomes_with_regime(trials, rule)
    sizes = rows.groupby(["unit", "variant"])["profiling_size"].transform("nunique")
    is_swept = (sizes > 1) & ~rows["variant"].isin(list(Tweak))
    rows = rows[is_swept | (rows["variant"] == NEW_SEED)]
    by_score = {score: seeds_in(outcomes(rows.assign(score=score.value))) for score in Score}
    as_stored: list[Any] = trials.loc[rows.index].to_dict("records")
    found: dict[Any, Course] = defaultdict(Course)
    for at, (unit, row, seed) in enumerate(
        zip(rows["unit"], as_stored, seeds_in(rows), strict=True)
    ):
        deciding = _deciding(row, {score: seeds[at] for score, seeds in by_score.items()})
        deciding = deciding._replace(regime=seed.regime)
        if row["variant"] == NEW_SEED:
            found[unit, BASELINE].new.append(deciding)
            continue
        course = found[unit, row["variant"]]
        if not course.shown:
            course.names = {name: row.get(name) for name in (*MODEL, "variant", "params")}
            course.configuration = configuration_key(row), row["variant"]
            course.is_width = row.get("search") == WIDTHS
        course.shown.append(seed)
        course.deciding.append(deciding)
    return [course for course in found.values() if course.shown]


def is_paper(row: Mapping[Any, Any]) -> bool:
    return bool(row.get("protocol") == "paper")


def _deciding(row: Any, on_all_sets: Mapping[Score, Seed]) -> Seed:
    """A table without results per set is read on all of them, under the better score it has."""
    if has_sets(row):
        return selection_seed(row, is_paper(row))

    def merit(score: Score) -> tuple[bool, float, bool]:
        seed = on_all_sets[score]
        effort = math.inf if math.isnan(seed.effort) else seed.effort
        return not seed.recovered, effort, score != row["score"]

    return on_all_sets[Score.POSTERIOR if is_paper(row) else min(Score, key=merit)]
