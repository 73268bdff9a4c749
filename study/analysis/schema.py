"""Brings a table with some of the trial columns into the one form that the analyses read."""

import difflib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.csv_table import MISSING, decimal_mark, parse_number
from study.analysis.outcomes import column
from study.errors import InputError, unknown_name
from study.records.rows import Status
from study.sca.leakage import GUESSES
from study.sca.metrics.scores import RECOVERED_BELOW, Score
from study.sca.rows import BASELINE, TRIAL_COLUMNS, Control, RowKey, columns_of_type
from study.sca.verdict import VERDICT_COLUMNS
from study.words import listed

KEYS = list(RowKey._fields)
LISTS = columns_of_type(list[float], list[int | None])

_WHOLE = (
    *("byte", "repeat", "profiling_size", "params", "classes", "guesses"),
    *("attack_traces", "attack_sets", "selection_sets", "pooled_traces"),
)
_TNS = [score.column("tn") for score in Score]
_FLAGS = columns_of_type(bool)
# A plain table may give its models names, and no analysis reads `cuda_graph`.
_TEXT = ("model", "cuda_graph", *columns_of_type(str, str | None))
_NUMBERS = [name for name in TRIAL_COLUMNS if name not in (*_TEXT, *_FLAGS, *LISTS)]
_SHARES = ("train_accuracy", "val_accuracy", "majority_rate", "sr", "sr_posterior")
_RANKS = ("ge", "ge_posterior", "pooled_rank", "pooled_rank_posterior")
_RANGES = {
    **dict.fromkeys(_SHARES, (0, 1)),
    **dict.fromkeys(("profiling_size", "params", "attack_traces", "tn", "tn_posterior"), (1, 1e15)),
    **dict.fromkeys(("classes", "guesses"), (2, 1e6)),
    "repeat": (0, 1e6),
}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def typed(cells: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Numbers, flags and lists from columns of text. The index numbers the lines."""
    if repeated := cells.columns[cells.columns.duplicated()].tolist():
        raise InputError(f"it has two columns named {repeated[0]}. Keep one.")
    absent = [name for name in TRIAL_COLUMNS if name not in cells]
    for name in cells.columns.difference(list(TRIAL_COLUMNS)):
        if nearest := difflib.get_close_matches(name, absent, n=1, cutoff=0.92):
            raise InputError(f"it has a column {name!r}. Did you mean {nearest[0]!r}? Rename it.")
    texts = [name for name in cells.columns if pd.api.types.infer_dtype(cells[name]) == "string"]
    table = cells.copy()
    table[texts] = table[texts].fillna("").astype(object)
    numbers = {cell for name in texts if name in _NUMBERS for cell in table[name]}
    decimal = decimal_mark(numbers, delimiter)
    for name in texts:
        if name in _NUMBERS:
            # A TN of 2.419 is likelier 2,419, unless its neighbours have fractions.
            whole = name in _WHOLE or (name in _TNS and decimal_mark(table[name], "") is None)
            table[name] = _convert(table[name], partial(parse_number, decimal=decimal, whole=whole))
        elif name in _FLAGS:
            table[name] = _convert(table[name], _parse_flag)
        elif name in LISTS:
            table[name] = _convert(table[name], _parse_list)
        elif name not in _TEXT:
            table[name] = _numbers_if_all_are(table[name], decimal)
    return table


def normalised(table: pd.DataFrame) -> pd.DataFrame:
    """Adds the columns that have a default, and refuses what cannot be right."""
    if "profiling_size" not in table or not {"model", "params"} & set(table):
        raise InputError("a table needs the column profiling_size, and model or params.")
    if table.empty:
        raise InputError("it has no rows.")
    table = table.copy()
    _check_numbers(table)
    if "model" not in table:
        table["model"] = table["params"].astype("Int64")
    for name, default in (("space", "table"), ("variant", BASELINE), ("status", Status.OK.value)):
        table[name] = _labels(table, name, default)
    table["model"] = _model_names(_labels(table, "model", None))
    table["variant"] = table["variant"].mask(table["variant"].str.lower() == BASELINE, BASELINE)
    table["status"] = _convert(table["status"].str.lower(), _parse_status)
    if "needs_control" in table:
        is_known = table["needs_control"].fillna("").isin(["", *Control])
        _refuse_value(table["needs_control"], ~is_known, f"is none of {listed(Control)}")
    table["repeat"] = table["repeat"].fillna(0) if "repeat" in table else 0
    table["byte"] = table.get("byte", np.nan)
    table = table.astype({"byte": "Int64", "repeat": int, "profiling_size": int})
    _check_unique(table)
    if "screening" not in table:
        # Most tables come from a screen, and excluding a fair row costs only a little power.
        smallest = table.groupby("space")["profiling_size"].transform("min")
        is_first = (table["variant"] == BASELINE) & (table["repeat"] == table["repeat"].min())
        table["screening"] = is_first & (table["profiling_size"] == smallest)
    if "classes" not in table:
        leakage = table["space"].str.lower().str.extract(r"(?:^|_)(id|hw|hd)$")[0]
        table["classes"] = leakage.map({"id": 256, "hw": 9, "hd": 9})
    if "attack_traces" in table:
        # A sheet often states a space's budget once.
        budgets = table.groupby("space")["attack_traces"]
        stated = budgets.transform("max").where(budgets.transform("nunique") == 1)
        table["attack_traces"] = table["attack_traces"].fillna(stated)
    for score in Score:
        _censor(table, score)
    _check_verdict_columns(table)
    return table.astype({"screening": bool})


def _censor(table: pd.DataFrame, score: Score) -> None:
    """Empties TN where the key was not recovered, since the paper prints the budget there."""
    tn, ge = score.column("tn"), score.column("ge")
    if tn not in table:
        return
    ranks, budgets = column(table, ge), column(table, "attack_traces")
    table[tn] = table[tn].mask((ranks >= RECOVERED_BELOW) | (ranks.isna() & (table[tn] >= budgets)))
    unchecked = table.loc[ranks.isna() & budgets.isna(), tn]
    largest = unchecked.max()
    if largest >= 100 and (unchecked == largest).sum() > (1 if largest % 100 == 0 else 2):
        raise InputError(
            f"{tn} is {largest:g} in several rows, which may be the attack's budget. Give "
            "attack_traces, or leave the cell empty where the key was not recovered."
        )


def _check_verdict_columns(table: pd.DataFrame) -> None:
    """Refuses a table in which only some attacked rows have what a verdict needs.

    A verdict on those could miss the row that recovers the key.
    """
    if not set(VERDICT_COLUMNS) <= set(table):
        return
    attacked = table[~table["status"].isin([Status.FAILED, Status.PRUNED])]
    if attacked["lead"].isna().all():
        return
    for name in VERDICT_COLUMNS:
        _refuse_line(attacked[name].isna(), f"{name} is empty, and the verdict needs it")
        if name in LISTS:
            is_short = attacked[name].map(len) != attacked["attack_sets"]
            _refuse_line(is_short, f"{name} needs one value for each of attack_sets")


def _check_numbers(table: pd.DataFrame) -> None:
    for name in (name for name in _NUMBERS if name in table):
        try:
            values = table[name] = table[name].astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers.") from error
        low, high = _RANGES.get(name, (-np.inf, np.inf))
        _refuse_value(table[name], (values < low) | (values > high), _range_advice(name, low, high))
        _refuse_value(table[name], (values % 1 > 0) & (name in _WHOLE), "is not a whole number")
    guesses = column(table, "guesses").fillna(GUESSES)
    for name in (name for name in _RANKS if name in table):
        is_bad = (table[name] < 1) | (table[name] > guesses)
        advice = f"is not between 1 and {guesses[is_bad].max():g}. Ranks count from 1"
        _refuse_value(table[name], is_bad, advice)
    lacks_size = table["profiling_size"].isna()
    _refuse_line(lacks_size, "profiling_size is empty. Fill it in, or remove the line")


def _range_advice(name: str, low: float, high: float) -> str:
    if high == 1:
        return "is not between 0 and 1. Write 0.38 or 38%"
    return f"is out of range. It must be finite and {low:g} or more, or empty"


def _refuse_value(cells: "pd.Series[Any]", is_bad: "pd.Series[bool]", reason: str) -> None:
    if is_bad.any():
        _refuse_line(is_bad, f"{cells.name} {cells[is_bad].iloc[0]} {reason}")


def _refuse_line(is_bad: "pd.Series[bool]", problem: str) -> None:
    if is_bad.any():
        raise InputError(f"line {is_bad.idxmax()}: {problem}.")


def _check_unique(table: pd.DataFrame) -> None:
    if (is_repeat := table.duplicated(KEYS)).any():
        raise InputError(
            f"line {is_repeat.idxmax()} has the same {', '.join(KEYS)} as an earlier one. Remove"
            " it, or tell them apart with one of those columns."
        )


def _labels(table: pd.DataFrame, name: str, default: str | None) -> "pd.Series[str]":
    """A column of names that has no empty cell, or the default if the table lacks it."""
    if name not in table:
        return pd.Series(default, index=table.index, dtype=str)
    labels = table[name].astype(str).fillna("").str.strip()
    _refuse_line(labels == "", f"{name} is empty. Fill it in on every line")
    # One name in two letter cases would split a model in two.
    return labels.groupby(labels.str.lower()).transform("first")


def _model_names(labels: "pd.Series[str]") -> "pd.Series[Any]":
    is_number = labels.str.fullmatch(r"\d{1,15}(\.0+)?")
    return labels.astype(float).astype(int) if is_number.all() else labels


def _convert(cells: "pd.Series[Any]", parse: Callable[..., Any]) -> "pd.Series[Any]":
    """Parses each distinct cell once, and names the line of one that cannot be parsed."""
    parsed = {}
    for cell in cells.unique():
        try:
            parsed[cell] = parse(cell)
        except ValueError as error:
            line = (cells == cell).idxmax()
            raise InputError(f"line {line}: {cells.name} {cell!r} {error}.") from error
    return pd.Series([parsed[cell] for cell in cells], index=cells.index)


def _parse_flag(cell: str) -> bool:
    if cell.lower() not in _TRUTH:
        raise ValueError("is neither true nor false")
    return _TRUTH[cell.lower()]


def _parse_status(cell: str) -> str:
    if cell not in list(Status):
        raise ValueError(f"is an {unknown_name('status', cell, map(str, Status)).rstrip('.')}")
    return cell


def _parse_list(cell: str) -> list[float] | None:
    if cell.lower() in MISSING:
        return None
    return [parse_number(item, ".", False) for item in re.findall(r"[^\s,\[\]]+", cell)]


def _numbers_if_all_are(cells: "pd.Series[Any]", decimal: str | None) -> "pd.Series[Any]":
    try:
        return _convert(cells, lambda cell: parse_number(cell, decimal, False))
    except InputError:
        return cells.mask(cells == "")
