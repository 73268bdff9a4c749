"""Tables as CSV and LaTeX. A user's text stays text in both."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        **dict.fromkeys("\n\r\t", " "),
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "→": r"$\rightarrow$",
        "–": "--",
    }
)
_PROSE = ("evidence", "observation", "tn_path")


def to_csv(table: pd.DataFrame) -> str:
    """The table as CSV text. An infinite TN, which is an unrecovered key, is left empty."""
    safe = table.copy()
    for name in safe.select_dtypes("float"):
        safe[name] = safe[name].where(np.isfinite(safe[name]))
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_csv_cell)
    return safe.rename(columns=_csv_cell).to_csv(index=False, lineterminator="\n")


def to_latex(table: pd.DataFrame) -> str:
    """A longtable, which needs the packages longtable and booktabs."""
    kinds = dict.fromkeys(_PROSE, "p{6cm}") | dict.fromkeys(table.select_dtypes("number"), "r")
    layout = "".join(kinds.get(name, "l") for name in table.columns)
    lines = (tuple(table.columns), *table.itertuples(index=False, name=None))
    header, *rows = (" & ".join(map(_latex_cell, line)) + r" \\" for line in lines)
    opening = [rf"\begin{{longtable}}{{{layout}}}", r"\toprule", header, r"\midrule", r"\endhead"]
    return "\n".join([*opening, *rows, r"\bottomrule", r"\end{longtable}", ""])


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return json.dumps([None if pd.isna(item) else float(item) for item in value])
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def _latex_cell(value: Any) -> str:
    if isinstance(value, float):
        if not math.isfinite(value):
            return "" if math.isnan(value) else "--"
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if pd.isna(value) else str(value).translate(_LATEX)
