"""A side-channel report in the terminal: at the end of a study, and the gist of a saved one."""

from collections.abc import Callable, Iterator

from rich.console import Console

from study.cli.messages import print_fields, print_titled
from study.commands import command
from study.sca.comparison import SIDE_BY_SIDE_NOTE, side_by_side
from study.sca.explanation import explain
from study.sca.records import SideChannelRun
from study.sca.report import width_wording, wording, yardstick
from study.sca.report.advice import next_steps
from study.sca.report.build import Report
from study.sca.report.findings import Findings, select
from study.sca.report.tn_table import brief_tn_table
from study.sca.verdict import Finding, Verdict

_STYLES = {Finding.RECOVERED: "bold red", Finding.LEAKS: "bold yellow", Finding.NO_EVIDENCE: "bold"}


def print_conclusion(
    console: Console, report: Report, key_byte: Callable[[Verdict], int | None]
) -> None:
    """The paper's table, the verdict, and what to do next. `key_byte` gives its true value."""
    findings, (source,) = report.findings, report.findings.sources
    for space in findings.spaces:
        table, remarks = brief_tn_table(findings, space)
        if len(table) > 1:
            score = select(findings.trials, space=space)["score"].iloc[0]
            title = f"{space}: attack traces needed (TN) per profiling size, {score} score"
            print_titled(console, title, table, remarks)
    for _, verdict in findings.verdicts:
        title = f"{verdict.target}: the best attack of each kind (TN)"
        print_titled(console, title, side_by_side(verdict), SIDE_BY_SIDE_NOTE, names=1)
        known = "" if (value := key_byte(verdict)) is None else f" (0x{value:02x})"
        simulated = ", on simulated traces" if source.is_simulated else ""
        console.print(
            f"\nVerdict on {verdict.target}{known}{simulated}: {verdict.label}",
            style=_STYLES[verdict.finding],
        )
        console.print(" ".join(explain(verdict, source.manifest)))
    for _, whole in findings.whole_keys:
        print_titled(console, whole.title.capitalize(), whole.lines())
        console.print(whole.summary())
    console.print()
    print_fields(console, [*_trends(report), *_commands(findings), *next_steps(findings)])


def _commands(findings: Findings) -> Iterator[tuple[str, str]]:
    (source,) = findings.sources
    yield "Curves", command("tensorboard", "--logdir", SideChannelRun(source.path).tensorboard_path)
    if not any(verdict.is_recovered for _, verdict in findings.verdicts):
        if source.manifest["data"]["from_file"]:
            yield "Look", f"{command('analyze.py', 'traces', 'FILE')} shows where traces leak"
    elif not source.is_simulated:
        spaces = source.manifest["spaces"].values()
        own = [f" --{k} …" for k in ("network", "labels") if any(s[f"{k}_code"] for s in spaces)]
        yield "Attack", command("analyze.py", "attack", source.path, "--data", "NEW") + "".join(own)


def print_report(console: Console, built: Report) -> None:
    findings = built.findings
    lines = [("Note", notice) for notice in wording.notices(findings.sources)]
    lines += [
        ("Attacked", wording.attacked(findings)),
        ("First look", wording.first_look(findings)),
    ]
    for name, verdict in findings.verdicts:
        evidence = " ".join(explain(verdict, findings.source(name).manifest))
        lines.append(("Verdict", f"{name}, {verdict.target}: {verdict.label}. {evidence}"))
    lines += [
        ("Key bytes", f"{name}, {whole.title}: {whole.summary()}")
        for name, whole in findings.whole_keys
    ]
    judged = {name for name, _ in findings.verdicts}
    unjudged = [source for source in findings.sources if source.name not in judged]
    lines += [("No verdict", wording.best_without_verdict(findings, each)) for each in unjudged]
    print_fields(console, lines + _trends(built))


def _trends(report: Report) -> list[tuple[str, str]]:
    findings = report.findings
    return [
        ("Yardstick", yardstick.summary(findings)),
        ("Regimes", wording.regimes(findings)),
        ("More data", wording.more_data(findings)),
        ("Double descent", width_wording.summary(findings)),
        ("Remedies", wording.remedies(findings)),
        ("Report", str(report.page)),
    ]
