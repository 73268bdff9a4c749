"""Which small change repaired a model that more data hurt (the paper's Table 5)."""

import math
from typing import Any

import pandas as pd

from study.analysis.outcomes import MODEL, column
from study.analysis.sizes import size_summary
from study.sca.metrics.scores import NOTABLE_RATIO, Score, confirmation_sets, is_attacked
from study.sca.rows import BASELINE
from study.sca.tweaks import Tweak

_TWEAKED = ("epochs", "learning_rate", "optimizer", "activation", "batch_size")
_COLUMNS = (
    *(*MODEL, "profiling_size", "variant", "change", "seeds", "tn", "at_least"),
    *("tn_before", "tn_baseline", "tn_control", "repaired", "beats_control"),
)


def compare_tweaks(trials: pd.DataFrame) -> pd.DataFrame:
    """Which small changes repaired the models that more data hurt, as in the paper's Table 5.

    A row per tweaked model, size and tweak, with the `change` in words and its `tn`. Beside it
    stand the baseline's TN at this size (`tn_baseline`), its best at a smaller one (`tn_before`),
    and that of the unchanged model under a new seed (`tn_control`). An unrecovered key's TN is
    infinite.

        repaired      = tn is finite, and tn ≤ 1.2 × tn_before
        beats_control = 1.2 × tn < tn_control

    These describe, and are no tests. The selection sets chose which models to tweak, so the figures
    are those of the confirmation sets.
    """
    is_tweak = trials["variant"].isin(list(Tweak))
    was_tweaked = is_tweak.groupby([trials[name] for name in MODEL], dropna=False).transform("any")
    rows = _on_confirmation_sets(trials[was_tweaked & (is_tweak | (trials["variant"] == BASELINE))])
    complete = rows.assign(**{name: column(rows, name) for name in _TWEAKED}).to_dict("records")
    settings = {(row["space"], row["model"], row["variant"]): row for row in complete}
    repairs = []
    for (space, _, model), cells in size_summary(rows).groupby(MODEL, dropna=False):
        tn: dict[Any, float] = cells.set_index(["variant", "profiling_size"])["tn"].to_dict()
        baseline = settings.get((space, model, BASELINE))
        tweaked = cells[cells["variant"] != BASELINE].sort_values(["profiling_size", "tn"])
        for cell in tweaked.to_dict("records"):
            size = cell["profiling_size"]
            smaller = [tn[variant, at] for variant, at in tn if variant == BASELINE and at < size]
            before = min(smaller, default=math.nan)
            control = tn.get((Tweak.CONTROL, size), math.nan)
            cell |= {
                "change": _change(baseline, settings[space, model, cell["variant"]]),
                "tn_before": before,
                "tn_baseline": tn.get((BASELINE, size), math.nan),
                "tn_control": control,
                "repaired": math.isfinite(cell["tn"]) and cell["tn"] <= NOTABLE_RATIO * before,
                "beats_control": NOTABLE_RATIO * cell["tn"] < control,
            }
            repairs.append(cell)
    return pd.DataFrame(repairs, columns=_COLUMNS)


def _on_confirmation_sets(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with GE and TN of the confirmation sets alone, if they have results per set."""
    needed = {"attack_sets", "selection_sets", "attack_traces"}
    needed |= {score.column(name) for score in Score for name in ("set_ge", "set_tn")}
    if rows.empty or not needed <= set(rows):
        return rows
    records: list[Any] = rows.to_dict("records")
    for row in records:
        if is_attacked(row) and row["attack_sets"] > 0:
            score = Score(row["score"])
            sets = confirmation_sets(row, score)
            row[score.column("ge")], row[score.column("tn")] = sets.ge, sets.tn or math.nan
            row[score.column("sets_broken")], row["attack_sets"] = sets.broken, len(sets.set_tn)
    return pd.DataFrame(records)


def _change(baseline: Any, tweaked: Any) -> str:
    """What the tweak changed, such as "epochs 10 → 20"."""
    if tweaked["variant"] == Tweak.CONTROL:
        return "a new seed"

    def shown(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    return ", ".join(
        f"{name} {shown(baseline[name])} → {shown(tweaked[name])}"
        for name in _TWEAKED
        if baseline and pd.notna(tweaked[name]) and tweaked[name] != baseline[name]
    )
