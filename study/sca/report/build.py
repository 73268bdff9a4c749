"""Builds the report of some runs and tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from study.analysis.regimes import DEFAULT_RULE, RegimeRule
from study.analysis.regularization import strength_curves
from study.analysis.sources import load_sources
from study.reporting.cells import text_table
from study.reporting.drawing import report_style
from study.reporting.export import to_csv
from study.reporting.folder import write_report_files
from study.reporting.page import file_name, render, report_files
from study.sca.comparison import SIDE_BY_SIDE_NOTE, side_by_side
from study.sca.explanation import explain
from study.sca.metrics.scores import NOTABLE_RATIO
from study.sca.report import page_tables, population_figures, width_wording, wording, yardstick
from study.sca.report.advice import next_steps
from study.sca.report.attack_figures import attribution_figure, key_rank_figure, methods_figure
from study.sca.report.findings import Findings, select
from study.sca.report.methods import methods
from study.sca.report.model_figures import example_figures, ge_figure
from study.sca.report.remedy_figures import remedy_figure, strength_figure
from study.sca.report.tn_table import tn_tables
from study.sca.report.width_figures import width_figure, width_remedy_figures
from study.sca.verdict import Verdict

# What fits on a page. The CSV files have every column.
_LATEX_COLUMNS = {
    "verdicts": "target verdict space model variant profiling_size tn tn_posterior",
    "attacks": "target profiling_size method tn tn_low tn_high ge",
    "networks": "space model variant profiling_size tn val_pi strongest_tn strongest_val_pi",
    "sizes": "space model variant profiling_size seeds_recovered tn tn_low tn_high",
    "regimes": "space model variant repeat profiling_size params fit regime",
    "widths": "space variant profiling_size width params seeds_recovered tn tn_low tn_high regime",
    "peaks": "space variant profiling_size peak width tn height remedy",
    "trends": "space model variant trend tn_path",
    "regularization": "space regime variant keys_gained keys_lost bound tn_ratio low high effect",
    "tweaks": "model profiling_size change tn tn_control hurt repaired beats_control",
}


@dataclass(frozen=True)
class Report:
    page: Path
    findings: Findings


def build_report(
    paths: Sequence[Path],
    out: Path | None = None,
    rule: RegimeRule = DEFAULT_RULE,
    score: str | None = None,
) -> Report:
    """Writes the page, tables and figures of some side-channel runs and plain tables.

    Without `out`, a single run's report goes into its folder, and any other into ./report.
    """
    sources = load_sources(paths)
    only_run = sources[0].run if len(sources) == 1 else None
    out = out or (only_run.report_path if only_run else Path("report"))
    findings = Findings.of(sources, rule, score)
    with report_style():
        spaces = [_space_section(findings, space) for space in findings.spaces]
        remedies = remedy_figure(findings)
        curves = list(map(_strength_section, strength_curves(findings.tables["regularization"])))
        targets = [_target_section(findings, *named) for named in findings.verdicts]
        key_ranks = [key_rank_figure(whole) for _, whole in findings.whole_keys]
    page = render(
        "study.sca.report",
        findings=findings,
        spaces=spaces,
        targets=targets,
        key_ranks=key_ranks,
        remedy_figure=remedies,
        strength_curves=curves,
        both_scores=not findings.other_score_sizes.empty,
        text_table=text_table,
        side_by_side_note=SIDE_BY_SIDE_NOTE,
        wording=wording,
        width_wording=width_wording,
        yardstick=yardstick,
        advice=" ".join(step.text for step in next_steps(findings)),
        methods=methods,
        tables=page_tables,
        explain=explain,
        tolerance=f"{NOTABLE_RATIO - 1:.0%}",
    )
    tables = {name: table for name, table in findings.tables.items() if len(table)}
    pictures = {"remedies": remedies}
    for number, section in enumerate(curves, start=1):
        stem = f"{number}-{file_name(section['name'])}"
        pictures[f"strengths-{stem}"] = section["figure"]
        tables[f"strengths/{stem}"] = section["table"].frame()
    pictures |= {f"key-rank-{number}": each for number, each in enumerate(key_ranks, start=1)}
    for number, section in enumerate(targets, start=1):
        pictures |= {f"{kind}-{number}": section[kind] for kind in ("attacks", "attribution")}
    for number, section in enumerate(spaces, start=1):
        stem = f"{number}-{file_name(section['name'])}"
        for kind in ("sizes", "regimes", "descent", "sweep", "ge"):
            pictures[f"{stem}-{kind}"] = section[kind]
        for index, each in enumerate(section["width_remedies"], start=1):
            pictures[f"{stem}-sweep-remedies{index}"] = each
        for index, example in enumerate(section["examples"], start=1):
            pictures[f"{stem}-model{index}"] = example
        for index, (variant, table) in enumerate(section["tn"].items(), start=1):
            tables[f"tn/{stem}-{index}-{file_name(variant)}"] = table.frame()
    paragraphs = [methods(source, rule) for source in sources]
    files = report_files(page, paragraphs, tables, _LATEX_COLUMNS, pictures)
    as_loaded = findings.trials.drop(columns=["regime", "fit", "run", "score"])
    files["trials.csv"] = to_csv(as_loaded).encode()
    write_report_files(out, files, paths)
    return Report(out / "index.html", findings)


def _space_section(findings: Findings, space: str) -> dict[str, Any]:
    """The tables and figures of one space, by the names that the template uses."""
    own, sweep = select(findings.trials, space=space), width_figure(findings, space)
    return {
        "name": space,
        "score": own["score"].iloc[0],
        "models": own["model"].nunique(),
        "statuses": own.loc[own["status"] != "ok", "status"].value_counts().to_dict(),
        "tn": tn_tables(findings, space),
        "trends": page_tables.trend_table(findings, space),
        "evidence": page_tables.regime_table(findings, space),
        "good": page_tables.hyperparameter_table(findings, space, "good"),
        "regressed": page_tables.hyperparameter_table(findings, space, "regressed"),
        "sizes": population_figures.size_figure(findings, space),
        "regimes": population_figures.regime_figure(findings, space),
        "descent": None if sweep else population_figures.descent_figure(findings, space),
        "sweep": sweep,
        "width_remedies": width_remedy_figures(findings, space),
        "ge": ge_figure(findings, space),
        "examples": example_figures(findings, space),
    }


def _strength_section(curve: pd.DataFrame) -> dict[str, Any]:
    """The figure and table of one remedy's strengths in one space."""
    space, remedy = curve.iloc[0][["space", "remedy"]]
    table = page_tables.strength_table(curve)
    return {"name": f"{remedy} in {space}", "figure": strength_figure(curve), "table": table}


def _target_section(findings: Findings, name: str, verdict: Verdict) -> dict[str, Any]:
    """The table and figures of one key byte. `name` is that of its source."""
    return {
        "name": f"{name}, {verdict.target}",
        "table": text_table(side_by_side(verdict), words=0),
        "attacks": methods_figure(verdict),
        "attribution": attribution_figure(findings.source(name), verdict),
    }
