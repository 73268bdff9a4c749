"""`analyze.py report`: builds the report that suits its sources, and prints the gist."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from study.analysis import RegimeRule
from study.cli.messages import make_console
from study.cli.robustness_view import print_findings
from study.cli.side_channel_view import print_report
from study.errors import InputError
from study.records.manifest import read_manifest, run_folder
from study.robustness.records import RobustnessRun
from study.robustness.report import build as robustness
from study.sca.metrics.scores import Score
from study.sca.report.build import build_report


def show_report(
    sources: Sequence[Path], out: Path | None, score: Score | None, thresholds: Mapping[str, float]
) -> None:
    runs = filter(None, map(run_folder, sources))
    of_images = [folder for folder in runs if read_manifest(folder)["kind"] == RobustnessRun.kind]
    if not of_images:
        print_report(make_console(), build_report(sources, out, RegimeRule(**thresholds), score))
    elif len(of_images) < len(sources):
        raise InputError(f"{of_images[0]} is a robustness run. Report it apart from other sources.")
    elif score or thresholds:
        raise InputError("--score and the regime thresholds do not apply to a robustness run.")
    else:
        print_findings(make_console(), robustness.build_report(of_images, out))
