"""The page's tables, as cells of plain text that the template escapes."""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from study.analysis.outcomes import tn_text
from study.analysis.regimes import Behaviour
from study.analysis.regularization import ALL
from study.analysis.trends import REGRESSED, Regression
from study.records.rows import BASELINE, Status
from study.reporting.cells import Cell, Table, make_table, number, records, right
from study.sca.metrics.scores import Score, confirmation_sets
from study.sca.report.findings import Findings, select
from study.sca.report.wording import ratio_text
from study.sca.tweaks import Tweak
from study.sca.verdict import Verdict


def verdict_figures(verdict: Verdict) -> Table:
    rows = []
    for score in Score:
        sets = confirmation_sets(verdict.attack, score)
        name = "likelihood" if score is Score.LIKELIHOOD else "posterior (the paper's)"
        pooled = verdict.attack[score.column("pooled_rank")]
        rows.append(
            [
                name,
                right(sets.tn_text()),
                number(sets.ge, 1),
                right(f"{sets.broken} of {len(sets.set_tn)}"),
                right(f"{pooled:g}"),
            ]
        )
    budget = f"GE after {verdict.confirmation.budget:,}"
    return make_table(["Score", "Traces needed", budget, "Sets broken", "Rank, sets pooled"], rows)


def tn_tables(findings: Findings, space: str, other_sizes: pd.DataFrame) -> dict[str, Table]:
    """The paper's Tables 1 to 4: per variant, a line for each model and a column for each size.

    `other_sizes` is the size summary under the other score, where the source has both.
    """
    cells = select(findings.tables["sizes"], space=space)
    cells = cells[~cells["variant"].isin(list(Tweak))]
    trends = {
        (row["model"], row["variant"]): row
        for row in records(select(findings.tables["trends"], space=space))
    }
    others = {
        (row["model"], row["variant"], row["profiling_size"]): row
        for row in records(select(other_sizes, space=space))
    }
    lines: dict[str, dict[Any, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
    for cell in records(cells.sort_values(["params", "model"])):
        if cell["variant"] != BASELINE or not trends or (cell["model"], BASELINE) in trends:
            lines[cell["variant"]][cell["model"]][cell["profiling_size"]] = cell
    sizes = sorted(cells["profiling_size"].unique())
    tables = {}
    for variant in sorted(lines, key=lambda name: name != BASELINE):
        rows = []
        for model, by_size in lines[variant].items():
            figures = [
                _tn_cell(by_size.get(size), others.get((model, variant, size))) for size in sizes
            ]
            params = next(iter(by_size.values()))["params"]
            rows.append(
                [
                    right(str(model)),
                    number(params),
                    *figures,
                    _trend_cell(trends.get((model, variant))),
                ]
            )
        tables[variant] = make_table(
            ["Model", "Parameters", *(f"{size:,}" for size in sizes), "More data"], rows
        )
    return tables


def trend_table(findings: Findings, space: str) -> Table:
    rows = select(findings.tables["trends"], space=space, variant=BASELINE).sort_values(
        ["params", "model"]
    )
    lines = [
        [
            right(str(row["model"])),
            _trend_cell(row),
            Cell(row["regime_path"], "tight"),
            row["explanation"],
        ]
        for row in records(rows)
    ]
    return make_table(
        [
            "Model",
            "More data",
            "Regime as data grows",
            "The paper's explanation (its steps 8 and 9)",
        ],
        lines,
    )


def remedy_table(findings: Findings, overall: bool) -> Table:
    table = findings.tables["regularization"]
    several = table["space"].nunique() > 1
    lines = [
        [
            *([row["space"]] if several else []),
            *([] if overall else [Cell(row["regime"], row["regime"])]),
            row["variant"],
            *(number(row[name]) for name in ("models", "pairs", "keys_gained", "keys_lost")),
            right(ratio_text(row)),
            Cell(row["effect"], row["effect"]),
            right(f"{row['regime_down']} down, {row['regime_up']} up"),
        ]
        for row in records(table[(table["regime"] == ALL) == overall])
    ]
    header = [
        *(["Space"] if several else []),
        *([] if overall else ["Baseline's regime"]),
        "Remedy",
        "Models",
        "Pairs",
    ]
    return make_table(
        [*header, "Keys gained", "Keys lost", "TN ratio (95%)", "Effect", "Regime shifts"], lines
    )


def tweak_table(findings: Findings) -> Table:
    lines, previous = [], None
    for row in records(findings.tables["tweaks"].dropna(subset=["tn_before", "tn_baseline"])):
        case = [
            Cell(f"{row['space']} {row['model']}", "tight"),
            number(row["profiling_size"]),
            right(tn_text(row["tn_before"])),
            right(tn_text(row["tn_baseline"])),
        ]
        is_control = row["variant"] == Tweak.CONTROL
        outcome = [
            row["change"] or row["variant"],
            right(tn_text(row["tn"], row["at_least"])),
            _yes(row["repaired"]),
            Cell("is the control", "muted") if is_control else _yes(row["beats_control"]),
        ]
        lines.append([*(case if case != previous else [""] * len(case)), *outcome])
        previous = case
    before = ["Model", "Size", "TN with fewer", "TN at this size"]
    return make_table([*before, "Change", "TN", "Repaired", "Beats the control"], lines)


def regime_table(findings: Findings, space: str) -> Table:
    rows = select(findings.tables["regimes"], space=space, variant=BASELINE).sort_values(
        ["params", "model", "profiling_size"]
    )
    rows = rows.drop_duplicates(["model", "profiling_size"]).fillna({"regime": "", "behaviour": ""})
    lines = [
        [
            right(str(row["model"])),
            number(row["params"]),
            number(row["profiling_size"]),
            Cell(row["regime"], row["regime"]),
            row["evidence"],
            row["behaviour"],
        ]
        for row in records(rows)
    ]
    return make_table(["Model", "Parameters", "Size", "Regime", "Evidence", "Behaviour"], lines)


def interpolation_table(findings: Findings) -> Table:
    def estimate(row: Any) -> str:
        if math.isnan(row["smallest_fitting"]):
            return f"none fits, up to {row['largest_below']:,.0f} parameters"
        if math.isnan(row["estimate"]):
            return f"at most {row['smallest_fitting']:,.0f} parameters"
        return (
            f"about {row['estimate']:,.0f} parameters ({row['largest_below']:,.0f} to"
            f" {row['smallest_fitting']:,.0f})"
        )

    lines = [
        [row["space"], number(row["profiling_size"]), number(row["models"]), estimate(row)]
        for row in records(findings.tables["interpolation"])
    ]
    return make_table(["Space", "Profiling traces", "Models", "Interpolation point"], lines)


def behaviour_table(findings: Findings) -> Table:
    rows = select(findings.tables["regimes"], variant=BASELINE).dropna(subset="behaviour")
    counts = rows.value_counts(["behaviour", "space"]).to_dict()
    spaces = list(rows["space"].unique())
    lines = [
        [each.value, *(number(counts.get((each, space), 0)) for space in spaces)]
        for each in Behaviour
        if spaces
    ]
    return make_table(["Trainings without remedies", *spaces], lines)


def hyperparameter_table(findings: Findings, space: str, outcome: str) -> Table:
    rows = select(findings.tables["hyperparameters"], space=space, outcome=outcome)
    varies = 0 < rows["with_outcome"].sum() < rows["models"].sum()
    lines = []
    for name, own in (
        rows.sort_values("p_value", kind="stable").groupby("hyperparameter", sort=False)
        if varies
        else ()
    ):
        shares = " · ".join(
            f"{row['value']}: {row['with_outcome']}/{row['models']}" for row in records(own)
        )
        p_value = own["p_value"].iloc[0]
        lines.append(
            [
                str(name),
                shares,
                Cell(
                    "" if math.isnan(p_value) else f"{p_value:.2g}",
                    "right helps" if own["significant"].iloc[0] else "right muted",
                ),
            ]
        )
    return make_table(
        ["Hyperparameter", f"{outcome.capitalize()} models, out of those with each value", "p"],
        lines,
    )


def observation_table(findings: Findings) -> Table:
    lines = [
        [row["observation"], Cell(row["standing"], row["standing"]), row["evidence"]]
        for row in records(findings.tables["observations"])
    ]
    return make_table(["The paper observes", "Here", "Numbers"], lines)


def _tn_cell(cell: Any, other: Any) -> Cell:
    if cell is None:
        return Cell("")
    if cell["status"] != Status.OK and not cell["seeds_recovered"]:
        return Cell(cell["status"], "right muted")

    def figure(each: Any) -> str:
        return (
            f"GE {each['ge']:.1f}"
            if math.isinf(each["tn"]) and not math.isnan(each["ge"])
            else tn_text(each["tn"], each["at_least"])
        )

    notes = []
    if 0 < cell["seeds_recovered"] < cell["seeds"]:
        notes = [
            f"{cell['seeds_recovered']} of {cell['seeds']} seeds, best {tn_text(cell['best_tn'])}"
        ]
    elif math.isfinite(cell["tn_high"]):
        notes = [f"[{cell['tn_low']:,.0f}, {cell['tn_high']:,.0f}]"]
    notes += [f"({figure(other)})"] if other else []
    regime = cell["regime"] if isinstance(cell["regime"], str) else ""
    return Cell(
        figure(cell),
        f"right {regime} {'muted' if math.isinf(cell['tn']) else 'strong'}",
        " ".join(notes),
    )


def _trend_cell(row: Any) -> Cell:
    if row is None:
        return Cell("")
    note = "" if row["regression"] == Regression.NONE else row["regression"]
    if row["trend"] in REGRESSED and row["ends_better"]:
        return Cell(f"{row['trend']}, but ends better", "", note)
    return Cell(row["trend"], "hurts" if row["trend"] in REGRESSED else "", note)


def _yes(value: bool) -> Cell:
    return Cell("yes", "helps") if value else Cell("no", "muted")
