"""The verdicts of each source that has what they need."""

from typing import Any

import pandas as pd

from study.sca.columns import VERDICT_COLUMNS
from study.sca.scores import Score, confirmation_sets
from study.sca.verdict import Verdict, decide_per_target, explain


def verdicts(trials: pd.DataFrame) -> list[tuple[str, Verdict]]:
    """With the name of each one's source. A table of means alone supports no claim."""
    if not set(VERDICT_COLUMNS) <= set(trials):
        return []
    found = []
    for name, own in trials.dropna(subset=list(VERDICT_COLUMNS)).groupby("run"):
        rows: list[Any] = own.to_dict("records")
        found += [(str(name), verdict) for verdict in decide_per_target(rows)]
    return found


def verdict_table(trials: pd.DataFrame) -> pd.DataFrame:
    """A row per source and key byte, with the quoted attack on the confirmation sets."""
    rows = []
    for name, verdict in verdicts(trials):
        attack = verdict.attack
        row = {
            "run": name,
            "target": verdict.target,
            "verdict": verdict.label,
            "score": verdict.score.value,
        }
        row |= {
            key: attack[key] for key in ("space", "model", "variant", "repeat", "profiling_size")
        }
        figures: dict[str, Any] = {"luck": verdict.luck, "bits_left": verdict.bits_left}
        for score in Score:
            sets = confirmation_sets(attack, score)
            values = {
                "tn": sets.tn,
                "at_least": sets.broken < len(sets.set_tn),
                "ge": sets.ge,
                "sets_broken": sets.broken,
            }
            figures |= {score.column(key): value for key, value in values.items()}
        figures |= {
            "sets": len(verdict.confirmation.set_tn),
            "explanation": " ".join(explain(verdict)),
        }
        rows.append(row | figures)
    return pd.DataFrame(rows)
