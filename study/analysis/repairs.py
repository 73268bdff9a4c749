"""Which small change repaired a model that more data hurt (the paper's Table 5)."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from study.analysis.courses import is_paper
from study.analysis.outcomes import MODEL, column
from study.analysis.setbacks import deciding_score, has_sets
from study.analysis.sizes import size_summary
from study.analysis.trends import REGRESSED, find_trends
from study.sca.metrics.scores import NOTABLE_RATIO, confirmation_sets, is_attacked
from study.sca.rows import BASELINE
from study.sca.tweaks import Tweak
from study.sca.variants import NEW_SEED

_TWEAKED = ("epochs", "learning_rate", "optimizer", "activation", "batch_size")
_COLUMNS = (
    *(*MODEL, "profiling_size", "variant", "change", "seeds", "tn", "at_least"),
    *("tn_before", "tn_baseline", "tn_control", "repaired", "beats_control", "hurt"),
)


def compare_tweaks(trials: pd.DataFrame) -> pd.DataFrame:
    """Which small changes repaired the models that more data hurt, as in the paper's Table 5.

    A row per tweaked model, size and tweak, with the `change` in words and its `tn`. Beside it
    stand the baseline's TN at this size (`tn_baseline`), its TN before the setback (`tn_before`),
    and that of the unchanged model under a new seed (`tn_control`). An unrecovered key's TN is
    infinite.

        repaired      = tn is finite, and tn ≤ 1.2 × tn_before
        beats_control = 1.2 × tn < tn_control

    `hurt` says whether this is the model's confirmed setback in `find_trends`. Without it, as in a
    table with one seed, there may have been nothing to repair.

    These describe, and are no tests. The selection sets chose which models to tweak and each
    training's score, so the figures are those of the confirmation sets. Where the baseline has new
    seeds, they stand for it.
    """
    is_tweak = trials["variant"].isin(list(Tweak))
    if not is_tweak.any():
        return pd.DataFrame(columns=_COLUMNS)
    is_plain = trials["variant"].isin([BASELINE, NEW_SEED])
    trends = find_trends(trials[is_plain])
    hurt = {
        (row["space"], row["model"], row["worst_size"]): row["size_before"]
        for row in trends[trends["trend"].isin(REGRESSED)].to_dict("records")
    }
    was_tweaked = is_tweak.groupby([trials[name] for name in MODEL], dropna=False).transform("any")
    rows = _on_confirmation_sets(trials[was_tweaked & (is_tweak | is_plain)])
    complete = rows.assign(**{name: column(rows, name) for name in _TWEAKED}).to_dict("records")
    settings = {(row["space"], row["model"], row["variant"]): row for row in complete}
    repairs = []
    for (space, _, model), cells in size_summary(rows).groupby(MODEL, dropna=False):
        tn, baseline = _tn_by_size(cells), settings.get((space, model, BASELINE))
        plain = tn[BASELINE] | tn[NEW_SEED]
        tweaked = cells[cells["variant"].isin(list(Tweak))].sort_values(["profiling_size", "tn"])
        for cell in tweaked.to_dict("records"):
            size = cell["profiling_size"]
            best_before = min((plain[at] for at in plain if at < size), default=math.nan)
            before = plain.get(hurt.get((space, model, size)), best_before)
            control = tn[Tweak.CONTROL].get(size, math.nan)
            cell |= {
                "change": _change(baseline, settings[space, model, cell["variant"]]),
                "tn_before": before,
                "tn_baseline": plain.get(size, math.nan),
                "tn_control": control,
                "repaired": math.isfinite(cell["tn"]) and cell["tn"] <= NOTABLE_RATIO * before,
                "beats_control": NOTABLE_RATIO * cell["tn"] < control,
                "hurt": (space, model, size) in hurt,
            }
            repairs.append(cell)
    return pd.DataFrame(repairs, columns=_COLUMNS)


def _tn_by_size(cells: pd.DataFrame) -> dict[str, dict[Any, float]]:
    """Per variant. It is empty for one that the model lacks."""
    tn: dict[str, dict[Any, float]] = defaultdict(dict)
    for cell in cells.to_dict("records"):
        tn[cell["variant"]][cell["profiling_size"]] = cell["tn"]
    return tn


def _on_confirmation_sets(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with GE and TN of the confirmation sets alone, if they have results per set."""
    records: list[Any] = rows.to_dict("records")
    for row in records:
        if is_attacked(row) and has_sets(row):
            score = deciding_score(row, is_paper(row))
            sets, row["score"] = confirmation_sets(row, score), score.value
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
