"""The robustness page's tables."""

import math
from typing import Any

import pandas as pd

from study.reporting.cells import Cell, Table, make_table, number, records, right, tag
from study.robustness.capacity import Capacity
from study.robustness.curves import WORST, epsilons, fired, unresolved
from study.robustness.report.wording import ATTACKS, evidence, name_widths, norm_name
from study.robustness.terms import Indicator


def claim_table(capacity: Capacity) -> Table:
    """The narrow and the wide networks' mean error, and the difference in percentage points."""
    claim = capacity.claim
    if claim is None:
        return make_table([], [])
    rows = []
    for name, each in (("All images", claim.overall), ("Always right", claim.among_correct)):
        if not math.isnan(each.narrow):
            change, low, high = 100 * (each.wide - each.narrow), 100 * each.low, 100 * each.high
            figures = f"{each.narrow:.1%}", f"{each.wide:.1%}"
            interval = "one seed: none" if math.isnan(low) else f"{low:+.1f} to {high:+.1f}"
            points = f"{change:+.1f} ({interval})"
            rows.append([f"{name} ({each.images:,})", *map(right, figures), right(points)])
    sides = [name_widths(each).capitalize() for each in (claim.narrow, claim.wide)]
    return make_table(["Mean error over the budgets", *sides, "Points (95% interval)"], rows)


def verdict_frame(capacity: Capacity) -> pd.DataFrame:
    """A space's row of verdicts.csv. The caller fills in `space`."""
    claim = capacity.claim
    row: dict[str, Any] = {"space": None, "verdict": str(capacity.standing)}
    for suffix, name in (("", "overall"), ("_among_correct", "among_correct")):
        columns = {"area_narrow": "narrow", "area_wide": "wide", "low": "low", "high": "high"}
        for column, field in columns.items():
            row[column + suffix] = getattr(getattr(claim, name), field) if claim else math.nan
    row["seeds"] = claim.seeds if claim else capacity.widths["seeds"].min()
    return pd.DataFrame([row | {"explanation": evidence(capacity)}])


def width_table(capacity: Capacity) -> Table:
    columns = {"train_error": "Training error", "test_error": "Test error"}
    if len(capacity.attacks) > 1:
        columns |= {f"area_{name}": f"Area, {ATTACKS[name]}" for name in capacity.attacks}
    columns |= {"area": "Area", "area_among_correct": "Area, always right"}
    rows = []
    for row in records(capacity.widths):
        shares = [_share(row, name) for name in columns]
        rows.append([number(row["width"]), number(row["params"]), tag(row["regime"]), *shares])
    return make_table(["Width", "Parameters", "Regime", *columns.values()], rows)


def error_table(capacity: Capacity, attack: str, column: str) -> Table:
    """A column of `Capacity.curves` under one attack: widths down, and budgets across."""
    points = capacity.curves[capacity.curves["attack"] == attack]
    rows = []
    for width, own in points.groupby("width"):
        shares = [_share(each, column, each["unreliable_seeds"] > 0) for each in records(own)]
        rows.append([number(width), *shares])
    first, *budgets = (f"{each:g}" for each in epsilons(capacity.rows[0]))
    return make_table(["Width", f"{norm_name(capacity)} {first}", *budgets], rows)


def indicator_table(capacity: Capacity) -> Table:
    """Per network and budget, on how many images each indicator fired, and still does."""
    lines = []
    for row in capacity.rows:
        left = unresolved(row, WORST).sum(axis=2)
        for step, epsilon in enumerate(epsilons(row)):
            counts = [fired(row, name)[step] for name in Indicator]
            if any(counts):
                cells = map(_indicator_cell, counts, left[:, step].tolist())
                model = number(row["width"]), number(row["repeat"])
                lines.append([*model, right(f"{epsilon:g}"), *cells])
    names = [name.replace("_", " ").capitalize() for name in Indicator]
    return make_table(["Width", "Repeat", "Budget", *names], lines)


def _indicator_cell(count: int, still: int) -> Cell:
    text = str(count or "")
    return Cell(text, "right hurts", f"{still} still") if still else right(text)


def _share(row: Any, column: str, is_unreliable: bool = False) -> Cell:
    """A percentage above its interval, marked with ! if it is unreliable."""
    if math.isnan(row[column]):
        return right("")
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    note = "" if math.isnan(low) else f"[{100 * low:.1f}, {100 * high:.1f}]"
    text = f"{'! ' if is_unreliable else ''}{row[column]:.1%}"
    return Cell(text, "right hurts" if is_unreliable else "right", note)
