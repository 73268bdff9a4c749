"""`analyze.py report`: builds the report that suits its sources, and prints the gist."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from study.analysis import RegimeRule
from study.cli.messages import make_console, print_fields
from study.cli.robustness_view import print_findings
from study.errors import InputError
from study.records.run import Kind, read_manifest, run_folder
from study.robustness.report import build as robustness
from study.sca.explanation import explain
from study.sca.metrics.scores import Score
from study.sca.report import wording
from study.sca.report.build import Report, build_report


def show_report(
    sources: Sequence[Path], out: Path | None, score: Score | None, thresholds: Mapping[str, float]
) -> None:
    runs = filter(None, map(run_folder, sources))
    of_images = [folder for folder in runs if read_manifest(folder)["kind"] == Kind.ROBUSTNESS]
    if not of_images:
        _print_side_channel(build_report(sources, out, RegimeRule(**thresholds), score))
    elif len(of_images) < len(sources):
        raise InputError(f"{of_images[0]} is a robustness run. Report it apart from other sources.")
    elif score or thresholds:
        raise InputError("--score and the regime thresholds do not apply to a robustness run.")
    else:
        print_findings(make_console(), robustness.build_report(of_images, out))


def _print_side_channel(built: Report) -> None:
    findings = built.findings
    lines = [("Note", notice) for notice in wording.notices(findings)]
    lines += [("Attacked", wording.attacked(findings))]
    for name, verdict in findings.verdicts:
        lines.append(
            (
                "Verdict",
                f"{name}, {verdict.target}: {verdict.label}. {' '.join(explain(verdict))}",
            )
        )
    lines += [("Whole key", f"{name}: {whole.summary()}") for name, whole in findings.whole_keys]
    judged = {name for name, _ in findings.verdicts}
    unjudged = [source for source in findings.sources if source.name not in judged]
    lines += [("No verdict", wording.best_without_verdict(findings, each)) for each in unjudged]
    lines += [
        ("Regimes", wording.regimes(findings)),
        ("More data", wording.more_data(findings)),
        ("Remedies", wording.remedies(findings)),
    ]
    print_fields(make_console(), [*lines, ("Report", str(built.page))])
