"""The verdicts of each source that has what they need."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from study.analysis.sources import Source, load_sources
from study.records.rows import picked
from study.sca.comparison import quoted_sets, strongest_by_size, tn_interval
from study.sca.explanation import explain
from study.sca.metrics.scores import Score, better_score, confirmation_sets
from study.sca.rows import method_of
from study.sca.verdict import VERDICT_COLUMNS, Verdict, decide_per_target, strongest_first

NamedVerdicts = Sequence[tuple[str, Verdict]]


def verdict_table(*paths: str | Path) -> pd.DataFrame:
    """Whether each key byte is recovered: a row per source and byte, as in verdicts.csv.

    It takes paths, because a verdict also weighs the auxiliary attacks, which `load_trials` leaves
    out. `study.sca.verdict` holds the test.
    """
    sources = load_sources([Path(path) for path in paths])
    return tabulate(verdicts(sources), sources)


def verdicts(sources: Sequence[Source]) -> NamedVerdicts:
    """Each verdict with its source's name, the strongest of a source first.

    A table of means alone supports none."""
    found = []
    for source in sources:
        rows: list[Any] = []
        if set(VERDICT_COLUMNS) <= set(source.trials):
            trials = source.trials.drop(columns=["method", "journal"], errors="ignore")
            rows = trials.dropna(subset=list(VERDICT_COLUMNS)).to_dict("records")
        decided = strongest_first(decide_per_target([*rows, *source.auxiliary_rows]))
        found += [(source.name, verdict) for verdict in decided]
    return found


def attack_table(named: NamedVerdicts) -> pd.DataFrame:
    """The best attack of each kind, per key byte and profiling size."""
    rows = []
    for name, verdict in named:
        for size, best in strongest_by_size(verdict).items():
            for method, attack in best.items():
                sets, score = quoted_sets(attack), better_score(attack)
                low, high = tn_interval(attack, score) or (None, None)
                row: dict[str, Any] = {
                    "run": name,
                    "target": verdict.target,
                    "profiling_size": size,
                }
                row |= {"method": method, **picked(attack, "space", "model", "variant")}
                row |= {"score": score.value, "tn": sets.tn, "tn_low": low, "tn_high": high}
                rows.append(row | {"ge": sets.ge})
    return pd.DataFrame(rows)


def tabulate(named: NamedVerdicts, sources: Sequence[Source]) -> pd.DataFrame:
    """A row per verdict, with its quoted attack's figures on the confirmation sets."""
    rows, by_name = [], {source.name: source for source in sources}
    for name, verdict in named:
        attack = verdict.attack
        row: dict[str, Any] = {"run": name, "target": verdict.target, "verdict": verdict.label}
        row |= {"score": verdict.score.value, "method": method_of(attack)}
        row |= picked(attack, "space", "model", "variant", "repeat", "profiling_size")
        row |= picked(attack, "byte", "leakage") | {"studied": verdict.is_studied}
        row |= {"luck": verdict.luck, "bits_left": verdict.bits_left}
        row["tn_low"], row["tn_high"] = tn_interval(attack, verdict.score) or (None, None)
        for score in Score:
            sets = confirmation_sets(attack, score)
            row[score.column("tn")] = sets.tn
            row[score.column("at_least")] = sets.broken < len(sets.set_tn)
            row[score.column("ge")] = sets.ge
            row[score.column("sets_broken")] = sets.broken
        row["sets"] = len(verdict.confirmation.set_tn)
        row |= {"simulated": by_name[name].is_simulated, "unfinished": by_name[name].is_unfinished}
        rows.append(row | {"explanation": " ".join(explain(verdict, by_name[name].manifest))})
    return pd.DataFrame(rows)
