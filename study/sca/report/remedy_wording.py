"""The report's sentences on what the regularizers and the tweaks achieved."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from study.analysis.regularization import ALL, BY_KEYS, UNDECIDED
from study.sca.report.findings import Findings
from study.sca.tweaks import Tweak
from study.words import counted

_MOST_REMEDIES = 3
_VAGUEST = 100
"""An interval around 1 whose ends are further apart than this factor says nothing."""


def regularizer_summary(findings: Findings, spaces: list[str]) -> list[str]:
    """The clear effects first, and then those that changed the most keys."""
    rows = findings.overall_remedies
    rows = rows[rows["space"].isin([ALL, *spaces])]
    rows = rows.assign(
        is_open=rows["effect"] == UNDECIDED, net=-(rows["keys_gained"] - rows["keys_lost"]).abs()
    ).sort_values(["is_open", "net", "tn_ratio"])
    prefixed, sentences = rows["space"].nunique() > 1, []
    for row in rows.head(_MOST_REMEDIES).to_dict("records"):
        where = f" in {row['space']}" if prefixed and row["space"] != ALL else ""
        keys = _keys(row["keys_gained"], row["keys_lost"], row["pairs"])
        sentences.append(f"{row['variant']}{where} {keys}{_outcome(row)}.")
    if len(rest := rows.iloc[_MOST_REMEDIES:]):
        keys = _keys(*rest[["keys_gained", "keys_lost", "pairs"]].sum())
        clear = int((~rest["is_open"]).sum())
        others = counted(len(rest), "other comparison")
        sentences.append(f"The {others} {keys}, with a clear effect in {clear or 'none'}.")
    return sentences


def tweak_summary(tweaks: pd.DataFrame, hurt_models: int) -> list[str]:
    """`hurt_models` counts the untweaked ones too."""
    if tweaks.empty:
        return []
    if (tweaks := tweaks[tweaks["hurt"]]).empty:
        return ["Small changes were tried only where no setback is confirmed."]
    repaired = tweaks[(tweaks["variant"] != Tweak.CONTROL) & tweaks["repaired"]]
    tweaked, mended = count_models(tweaks), count_models(repaired)
    control = ""
    if mended and tweaks["tn_control"].notna().any():
        clearly = count_models(repaired[repaired["beats_control"]])
        control = f", {clearly} of them better than a new seed did"
    untried = f"; none was tried on {hurt_models - tweaked}" if hurt_models > tweaked else ""
    hurt = counted(hurt_models, "hurt model")
    return [f"A small change repaired {mended} of {hurt}{control}{untried}."]


def ratio_text(row: Mapping[Any, Any]) -> str:
    """Empty if there is no ratio, or none that says anything.

    >>> ratio_text({"tn_ratio": 0.5, "low": 0.4, "high": 0.625, "bound": ""})
    '0.50 (0.40 to 0.62)'
    >>> ratio_text({"tn_ratio": 9.0, "low": 0.02, "high": 4000, "bound": ""})
    ''
    """
    if not is_informative(row):
        return ""
    value = f"{row['bound']}{_factor(row['tn_ratio'])}"
    if row["bound"] or math.isnan(row["low"]):
        return value
    return f"{value} ({_factor(row['low'])} to {_factor(row['high'])})"


def is_informative(row: Mapping[Any, Any]) -> bool:
    """Whether the row's TN ratio is worth showing."""
    is_vague = row["low"] < 1 < row["high"] and row["high"] > _VAGUEST * row["low"]
    return not math.isnan(row["tn_ratio"]) and (bool(row["bound"]) or not is_vague)


def count_models(rows: pd.DataFrame) -> int:
    return len(rows[["space", "model"]].drop_duplicates())


def _keys(gained: int, lost: int, pairs: int) -> str:
    trainings = counted(pairs, "training")
    if lost > gained:
        return f"lost {counted(lost, 'key')} and gained {gained or 'none'} in {trainings}"
    first = counted(gained, "key") if gained else "no key"
    return f"gained {first} and lost {lost or 'none'} in {trainings}"


def _outcome(row: Mapping[Any, Any]) -> str:
    ratio = ratio_text(row)
    if row["decided_by"] == BY_KEYS:
        return f": by that count it {row['effect']}" + (f" (TN ratio {ratio})" if ratio else "")
    if row["effect"] != UNDECIDED:
        return f": it {row['effect']}, with a TN ratio of {ratio}"
    models = counted(row["models"], "model")
    return f": undecided on {models}" + (f", with a TN ratio of {ratio}" if ratio else "")


def _factor(value: float) -> str:
    return "<0.01" if value < 0.01 else ">100" if value > 100 else f"{value:.2f}"
