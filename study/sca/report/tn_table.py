"""The paper's Tables 1 to 4: attack traces needed (TN), per model and profiling size.

The page and the terminal show the same cells.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import pandas as pd

from study.analysis.outcomes import is_width_sweep, tn_text
from study.analysis.trends import REGRESSED, Regression
from study.records.rows import Status
from study.reporting.cells import Cell, Table, make_table, number, records, right
from study.sca.metrics.scores import NOTABLE_RATIO
from study.sca.report.findings import Findings, select
from study.sca.rows import BASELINE
from study.sca.variants import FOLLOW_UPS
from study.words import counted

_MOST_BRIEF_LINES = 40
_SETBACK_NOTES = {
    Regression.NONE: "",
    Regression.REAL: "beyond seed noise",
    Regression.WITHIN_NOISE: "a setback within seed noise",
    Regression.UNMEASURED: "a setback on one seed",
}


class _Line(NamedTuple):
    model: Any
    variant: str
    params: float
    cells: list[Cell]
    """One per size."""
    trend: Cell
    merit: tuple[float, float]
    """Its best TN and GE, by which the terminal picks its lines."""


def tn_tables(findings: Findings, space: str) -> dict[str, Table]:
    """For the page: a table per variant."""
    sizes, lines = _lines(findings, space, is_brief=False)
    rows = defaultdict(list)
    for line in sorted(lines, key=lambda line: line.variant != BASELINE):
        model = right(str(line.model)), number(line.params)
        rows[line.variant].append([*model, *line.cells, line.trend])
    header = [_noun(findings, space), "Parameters", *sizes, "More data"]
    return {variant: make_table(header, own) for variant, own in rows.items()}


def brief_tn_table(findings: Findings, space: str) -> tuple[list[list[str]], str]:
    """For the terminal: a header and the best lines of all variants, and what to say below."""
    sizes, lines = _lines(findings, space, is_brief=True)
    best = sorted(lines, key=lambda line: line.merit)[:_MOST_BRIEF_LINES]
    models = list(dict.fromkeys(line.model for line in lines))
    best.sort(key=lambda line: (models.index(line.model), line.variant != BASELINE, line.variant))
    table = [[_noun(findings, space), "Parameters", "Variant", *sizes]]
    for line in best:
        figures = [f"{cell.text} {cell.note}".strip() for cell in line.cells]
        table.append([str(line.model), number(line.params).text, line.variant, *figures])
    trials = select(findings.trials, space=space)
    screen, swept = trials[trials["screening"]], trials.loc[~trials["screening"], "model"].nunique()
    statuses = screen.loc[screen["status"] != Status.OK, "status"].value_counts()
    facts = [f"{counted(len(screen), 'model')} screened"]
    facts += [f"{count} {status}" for status, count in statuses.items()]
    facts += [f"{swept} swept"] if swept else []
    facts = [counted(swept, "width")] if is_width_sweep(trials).all() else facts
    facts += [f"the best {len(best)} of {len(lines)} lines shown"] if len(best) < len(lines) else []
    return table, (
        f"{', '.join(facts)}. Means over all sets and seeds. GE: the key's mean rank under the"
        " median seed, where it was not recovered. ≥: some sets were not broken. In brackets: the"
        " other score, where it does notably better."
    )


def _noun(findings: Findings, space: str) -> str:
    return "Width" if is_width_sweep(select(findings.trials, space=space)).all() else "Model"


def _lines(findings: Findings, space: str, is_brief: bool) -> tuple[list[str], list[_Line]]:
    """The sizes, and the swept models from small to large; or all models, if none was swept."""

    def indexed(table: pd.DataFrame, *names: str) -> dict[Any, Any]:
        return {tuple(row[n] for n in names): row for row in records(select(table, space=space))}

    summary = findings.tables["sizes"].sort_values(["params", "model"])
    summary = summary[~summary["variant"].isin(FOLLOW_UPS)]
    cells = indexed(summary, "model", "variant", "profiling_size")
    others = indexed(findings.other_score_sizes, "model", "variant", "profiling_size")
    trends = indexed(findings.tables["trends"], "model", "variant")
    # A sweep's intervals are its figure's bands, which pool seed noise over widths, not sizes.
    if is_width_sweep(select(findings.trials, space=space)).all():
        cells = {key: cell | {"tn_high": math.nan} for key, cell in cells.items()}
    sizes, lines = sorted({size for *_, size in cells}), []
    for model, variant in dict.fromkeys(key[:2] for key in cells):
        if variant != BASELINE or not trends or (model, variant) in trends:
            keys = [(model, variant, size) for size in sizes]
            known = [table[key] for table in (cells, others) for key in keys if key in table]
            figures = [_tn_cell(cells.get(key), others.get(key), is_brief) for key in keys]
            merit = min((each["tn"], each["ge"]) for each in known)
            trend = trend_cell(trends.get((model, variant)))
            lines.append(_Line(model, variant, known[0]["params"], figures, trend, merit))
    return [f"{size:,}" for size in sizes], lines


def _tn_cell(cell: Any, other: Any, is_brief: bool) -> Cell:
    """A row of `size_summary` as a cell. `other` is the same row under the other score."""
    if cell is None:
        return Cell("")
    if cell["status"] != Status.OK and not cell["seeds_recovered"]:
        return Cell(cell["status"], "right muted")

    def figure(each: Any) -> str:
        is_unrecovered = math.isinf(each["tn"]) and not math.isnan(each["ge"])
        return f"GE {each['ge']:.1f}" if is_unrecovered else tn_text(each["tn"], each["at_least"])

    notes = []
    if 0 < cell["seeds_recovered"] < cell["seeds"]:
        best = tn_text(cell["best_tn"])
        notes = [f"{cell['seeds_recovered']} of {cell['seeds']} seeds, best {best}"]
    elif math.isfinite(cell["tn_high"]) and not is_brief:
        notes = [f"[{cell['tn_low']:,.0f}, {cell['tn_high']:,.0f}]"]
    if other and (not is_brief or NOTABLE_RATIO * other["tn"] < cell["tn"]):
        notes.append(f"({figure(other)})")
    regime = cell["regime"] if isinstance(cell["regime"], str) else ""
    style = f"right {regime} {'muted' if math.isinf(cell['tn']) else 'strong'}"
    return Cell(figure(cell), style, " ".join(notes))


def trend_cell(row: Any) -> Cell:
    """A row of `find_trends` as a cell, with how sure its setback is as the note."""
    if row is None:
        return Cell("")
    note = _SETBACK_NOTES[row["regression"]]
    if row["trend"] in REGRESSED and row["ends_better"]:
        return Cell(f"{row['trend']}, but ends better", "", note)
    return Cell(row["trend"], "hurts" if row["trend"] in REGRESSED else "", note)
