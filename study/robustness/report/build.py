"""Builds the report of some robustness runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from study.reporting.drawing import report_style
from study.reporting.folder import write_report_files
from study.reporting.page import file_name, picture_files, render, table_files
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
    """Without `out`, a single run's report goes into its folder, and any other into ./report."""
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
    files = {"index.html": page.encode()}
    files["methods.txt"] = "".join(f"{wording.methods(space)}\n" for space in spaces).encode()
    files |= table_files(report_tables(spaces), _LATEX_COLUMNS)
    for number, (name, own) in enumerate(pictures.items(), start=1):
        files |= picture_files({f"{number}-{file_name(name)}-{kind}": own[kind] for kind in own})
    write_report_files(out, files, folders)
    return Report(out / "index.html", spaces, notices)


def report_tables(spaces: Sequence[Space]) -> dict[str, pd.DataFrame]:
    """By file name."""
    parts = [
        {
            "regimes": space.capacity.widths,
            "security": space.capacity.curves,
            "curves": curve_table(space.capacity.rows),
            "verdicts": tables.verdict_frame(space.capacity),
        }
        for space in spaces
    ]
    return {
        name: pd.concat(
            own[name].assign(space=s.name) for own, s in zip(parts, spaces, strict=True)
        )
        for name in (_LATEX_COLUMNS if spaces else ())
    }
