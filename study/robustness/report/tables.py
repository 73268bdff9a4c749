"""The robustness page's tables."""

import math
from typing import Any

import pandas as pd

from study.reporting.cells import Cell, Table, make_table, number, records, right
from study.reporting.terms import Support
from study.robustness.capacity import Capacity
from study.robustness.curves import WORST, epsilons, fired, unresolved
from study.robustness.report.wording import ATTACKS, NORMS, evidence, name_widths
from study.robustness.terms import Indicator


def claim_table(capacity: Capacity) -> Table:
    claim = capacity.claim
    if claim is None:
        return make_table([], [])
    rows = [
        [
            f"{name} ({each.images:,})",
            right(f"{each.narrow:.1%}"),
            right(f"{each.wide:.1%}"),
            right(
                f"{100 * (each.wide - each.narrow):+.1f} ({100 * each.low:+.1f} to"
                f" {100 * each.high:+.1f})"
            ),
        ]
        for name, each in (("All images", claim.overall), ("Always right", claim.among_correct))
        if not math.isnan(each.narrow)
    ]
    sides = [name_widths(each).capitalize() for each in (claim.narrow, claim.wide)]
    return make_table(["Mean error over the budgets", *sides, "Points (95% interval)"], rows)


def verdict_frame(capacity: Capacity) -> pd.DataFrame:
    claim = capacity.claim
    row: dict[str, Any] = {
        "space": None,
        "verdict": str(claim.standing if claim else Support.UNDECIDED),
    }
    for suffix, name in (("", "overall"), ("_among_correct", "among_correct")):
        columns = {"area_narrow": "narrow", "area_wide": "wide", "low": "low", "high": "high"}
        for column, field in columns.items():
            row[column + suffix] = getattr(getattr(claim, name), field) if claim else math.nan
    return pd.DataFrame([row | {"explanation": evidence(capacity)}])


def width_table(capacity: Capacity) -> Table:
    columns = {"train_error": "Training error", "test_error": "Test error"}
    if len(capacity.attacks) > 1:
        columns |= {f"area_{name}": f"Area, {ATTACKS[name]}" for name in capacity.attacks}
    columns |= {"area": "Area", "area_among_correct": "Area, always right"}
    rows = [
        [
            number(row["width"]),
            number(row["params"]),
            Cell(row["regime"], row["regime"]),
            *(_share(row, name) for name in columns),
        ]
        for row in records(capacity.widths)
    ]
    return make_table(["Width", "Parameters", "Regime", *columns.values()], rows)


def error_table(capacity: Capacity, attack: str, column: str) -> Table:
    points = capacity.curves[capacity.curves["attack"] == attack]
    rows = [
        [
            number(own["width"].iloc[0]),
            *(_share(each, column, each["unreliable_seeds"] > 0) for each in records(own)),
        ]
        for _, own in points.groupby("width")
    ]
    first, *budgets = epsilons(capacity.rows[0])
    norm = NORMS[capacity.rows[0]["norm"]]
    return make_table(["Width", f"{norm} {first:g}", *(f"{each:g}" for each in budgets)], rows)


def indicator_table(capacity: Capacity) -> Table:
    lines = []
    for row in capacity.rows:
        left = unresolved(row, WORST).sum(axis=2)
        for step, epsilon in enumerate(epsilons(row)):
            counts = [fired(row, name)[step] for name in Indicator]
            cells = [
                Cell(
                    str(count or ""),
                    "right hurts" if still else "right",
                    f"{still} still" if still else "",
                )
                for count, still in zip(counts, left[:, step].tolist(), strict=True)
            ]
            if any(counts):
                lines.append(
                    [number(row["width"]), number(row["repeat"]), right(f"{epsilon:g}"), *cells]
                )
    names = [name.replace("_", " ").capitalize() for name in Indicator]
    return make_table(["Width", "Repeat", "Budget", *names], lines)


def _share(row: Any, column: str, is_unreliable: bool = False) -> Cell:
    if math.isnan(row[column]):
        return right("")
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    note = "" if math.isnan(low) else f"[{100 * low:.1f}, {100 * high:.1f}]"
    text = f"{'! ' if is_unreliable else ''}{row[column]:.1%}"
    return Cell(text, "right hurts" if is_unreliable else "right", note)
