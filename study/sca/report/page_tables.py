"""The page's tables, as cells of plain text that the template escapes."""

import math
from typing import Any

from study.analysis.outcomes import tn_text
from study.analysis.regimes import Behaviour
from study.analysis.regularization import ALL
from study.reporting.cells import Cell, Table, make_table, number, records, right
from study.sca.metrics.scores import Score, confirmation_sets
from study.sca.report.findings import Findings, select
from study.sca.report.tn_table import trend_cell
from study.sca.report.wording import ratio_text
from study.sca.rows import BASELINE
from study.sca.tweaks import Tweak
from study.sca.verdict import Verdict


def verdict_figures(verdict: Verdict) -> Table:
    rows = []
    for score in Score:
        sets = confirmation_sets(verdict.attack, score)
        name = "likelihood" if score is Score.LIKELIHOOD else "posterior (the paper's)"
        pooled = score.of(verdict.attack, "pooled_rank")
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


def trend_table(findings: Findings, space: str) -> Table:
    rows = select(findings.tables["trends"], space=space, variant=BASELINE).sort_values(
        ["params", "model"]
    )
    lines = [
        [
            right(str(row["model"])),
            trend_cell(row),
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


def _yes(value: bool) -> Cell:
    return Cell("yes", "helps") if value else Cell("no", "muted")
