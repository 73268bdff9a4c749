"""Builds the report of some robustness runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from study.reporting.drawing import Picture, report_style
from study.reporting.folder import write_report_files
from study.reporting.page import file_name, render, report_files
from study.robustness.capacity import INTERPOLATES_BELOW
from study.robustness.curves import curve_table
from study.robustness.records import RobustnessRun
from study.robustness.report import tables, wording
from study.robustness.report.figures import draw
from study.robustness.report.spaces import Space, load_spaces

_LATEX_COLUMNS = {
    "regimes": "space width params regime train_error test_error area area_among_correct",
    "security": "space width attack epsilon error_rate error_among_correct",
    "curves": "space width repeat attack epsilon error_rate reliable",
    "verdicts": "space verdict area_narrow area_wide low high",
}


@dataclass(frozen=True)
class Report:
    page: Path
    spaces: Sequence[Space]
    notices: Sequence[str]


def build_report(folders: Sequence[Path], out: Path | None = None) -> Report:
    """Writes the page, tables and figures of some robustness runs.

    Without `out`, a single run's report goes into its folder, and any other into ./report.
    """
    runs = [RobustnessRun(folder) for folder in {each.resolve(): each for each in folders}.values()]
    out = out or (runs[0].report_path if len(runs) == 1 else Path("report"))
    spaces, notices = load_spaces(runs)
    with report_style():
        pictures = {space.name: draw(space) for space in spaces}
    page = render(
        "study.robustness.report",
        names=[run.folder.resolve().name for run in runs],
        spaces=spaces,
        notices=notices,
        pictures=pictures,
        wording=wording,
        tables=tables,
        tolerance=f"{INTERPOLATES_BELOW:.1%}",
    )
    figures: dict[str, Picture | None] = {}
    for number, (name, own) in enumerate(pictures.items(), start=1):
        figures |= {f"{number}-{file_name(name)}-{kind}": own[kind] for kind in own}
    methods = map(wording.methods, spaces)
    files = report_files(page, methods, report_tables(spaces), _LATEX_COLUMNS, figures)
    write_report_files(out, files, folders)
    return Report(out / "index.html", spaces, notices)


def report_tables(spaces: Sequence[Space]) -> dict[str, pd.DataFrame]:
    """The tables that are saved beside the page, by file name, each with all spaces."""
    parts = defaultdict(list)
    for space in spaces:
        capacity = space.capacity
        own = {"regimes": capacity.widths, "security": capacity.curves}
        own |= {"curves": curve_table(capacity.rows), "verdicts": tables.verdict_frame(capacity)}
        for name, table in own.items():
            parts[name].append(table.assign(space=space.name))
    return {name: pd.concat(frames) for name, frames in parts.items()}
