"""The page's tables, as cells of plain text that the template escapes."""

import math
from typing import Any

import pandas as pd

from study.analysis.outcomes import tn_text
from study.analysis.regimes import Behaviour
from study.analysis.regularization import ALL, BY_KEYS
from study.reporting.cells import Cell, Table, headed_table, make_table, number, records, right, tag
from study.sca.metrics.scores import Score, confirmation_sets
from study.sca.report.findings import Findings, select
from study.sca.report.remedy_wording import ratio_text
from study.sca.report.tn_table import trend_cell
from study.sca.rows import BASELINE, is_profiled
from study.sca.tweaks import Tweak
from study.sca.variants import strength_text
from study.sca.verdict import Verdict


def verdict_figures(verdict: Verdict) -> Table:
    """The quoted attack's results on the confirmation sets, a line per score."""
    rows = []
    names = {Score.LIKELIHOOD: "likelihood", Score.POSTERIOR: "posterior (the paper's)"}
    names = names if is_profiled(verdict.attack) else {Score.LIKELIHOOD: "correlation"}
    for score, name in names.items():
        sets = confirmation_sets(verdict.attack, score)
        pooled = score.of(verdict.attack, "pooled_rank")
        broken = right(f"{sets.broken} of {len(sets.set_tn)}")
        rows.append([name, right(sets.tn_text()), number(sets.ge, 1), broken, right(f"{pooled:g}")])
    budget = f"GE after {verdict.confirmation.budget:,}"
    return make_table(["Score", "Traces needed", budget, "Sets broken", "Rank, sets pooled"], rows)


def trend_table(findings: Findings, space: str) -> Table:
    rows = select(findings.tables["trends"], space=space, variant=BASELINE)
    return headed_table(
        {
            "Model": right(str(row["model"])),
            "More data": trend_cell(row),
            "Regime as data grows": Cell(row["regime_path"], "tight"),
            "The paper's explanation (its steps 8 and 9)": row["explanation"],
        }
        for row in records(rows.sort_values(["params", "model"]))
    )


def remedy_table(findings: Findings, overall: bool) -> Table:
    """The regularizers over all regimes, or else by their baseline's regime."""
    table = findings.tables["regularization"]
    several = table["space"].nunique() > 1
    return headed_table(
        {
            **({"Space": row["space"]} if several else {}),
            **({} if overall else {"Baseline's regime": tag(row["regime"])}),
            "Remedy": row["variant"],
            **_comparison(row),
        }
        for row in records(table[(table["regime"] == ALL) == overall])
    )


def strength_table(curve: pd.DataFrame) -> Table:
    """One of `strength_curves`."""
    return headed_table(
        {
            "Baseline's regime": tag(row["regime"]),
            "Strength": right(strength_text(row["strength"])),
            **_comparison(row),
        }
        for row in records(curve)
    )


def _comparison(row: Any) -> dict[str, Cell]:
    is_vague = not math.isnan(row["tn_ratio"]) and not ratio_text(row)
    by_keys = "by its keys" if row["decided_by"] == BY_KEYS else ""
    return {
        "Models": number(row["models"]),
        "Pairs": number(row["pairs"]),
        "Keys gained": number(row["keys_gained"]),
        "Keys lost": number(row["keys_lost"]),
        "TN ratio (95%)": Cell("unknown", "right muted") if is_vague else right(ratio_text(row)),
        "Effect": Cell(row["effect"], row["effect"], by_keys),
        "Regime shifts": right(f"{row['regime_down']} down, {row['regime_up']} up"),
    }


def tweak_table(findings: Findings, hurt: bool) -> Table:
    """A line per tweak of a hurt model, or else of the others.

    The model and its baseline's TNs stand only on its first line.
    """
    tweaks = select(findings.tables["tweaks"], hurt=hurt)
    lines, previous = [], None
    for row in records(tweaks.dropna(subset=["tn_before", "tn_baseline"])):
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
    back = "Repaired" if hurt else "As good as with fewer"
    return make_table([*before, "Change", "TN", back, "Beats the control"], lines)


def regime_table(findings: Findings, space: str) -> Table:
    rows = select(findings.tables["regimes"], space=space, variant=BASELINE)
    rows = rows.sort_values(["params", "model", "profiling_size"])
    rows = rows.drop_duplicates(["model", "profiling_size"]).fillna({"regime": "", "behaviour": ""})
    lines = []
    for row in records(rows):
        model = right(str(row["model"])), number(row["params"]), number(row["profiling_size"])
        lines.append([*model, tag(row["regime"]), row["evidence"], row["behaviour"]])
    return make_table(["Model", "Parameters", "Size", "Regime", "Evidence", "Behaviour"], lines)


def interpolation_table(findings: Findings) -> Table:
    def estimate(row: Any) -> str:
        below, fitting = row["largest_below"], row["smallest_fitting"]
        if math.isnan(fitting):
            return f"none fits, up to {below:,.0f} parameters"
        if math.isnan(row["estimate"]):
            return f"at most {fitting:,.0f} parameters"
        return f"about {row['estimate']:,.0f} parameters ({below:,.0f} to {fitting:,.0f})"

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
    """A line per hyperparameter, the most significant first. Empty if no outcomes differ."""
    rows = select(findings.tables["hyperparameters"], space=space, outcome=outcome)
    if not 0 < rows["with_outcome"].sum() < rows["models"].sum():
        return make_table([], [])
    by_evidence, lines = rows.sort_values("p_value", kind="stable"), []
    for name, own in by_evidence.groupby("hyperparameter", sort=False):
        shares = [f"{row['value']}: {row['with_outcome']}/{row['models']}" for row in records(own)]
        p_value = own["p_value"].iloc[0]
        style = "right helps" if own["significant"].iloc[0] else "right muted"
        test = Cell("" if math.isnan(p_value) else f"{p_value:.2g}", style)
        lines.append([str(name), " · ".join(shares), test])
    heading = f"{outcome.capitalize()} models, out of those with each value"
    return make_table(["Hyperparameter", heading, "p"], lines)


def observation_table(findings: Findings) -> Table:
    rows = records(findings.tables["observations"])
    lines = [[row["observation"], tag(row["standing"]), row["evidence"]] for row in rows]
    return make_table(["The paper observes", "Here", "Numbers"], lines)


def _yes(value: bool) -> Cell:
    return Cell("yes", "helps") if value else Cell("no", "muted")
