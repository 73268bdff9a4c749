"""How a run ends: the paper's table, the verdict, and what to run next."""

from collections.abc import Sequence

from rich.console import Console

from study.cli.messages import print_fields
from study.cli.side_channel.tn_table import print_tn_table
from study.protocol.plan import Plan
from study.protocol.settings import ProtocolName, Search
from study.records.rows import Row
from study.report import wording
from study.report.build import Report
from study.sca.scores import Score
from study.sca.verdict import Finding, Verdict, decide_per_target, explain

_STYLES = {Finding.RECOVERED: "bold red", Finding.LEAKS: "bold yellow", Finding.NO_EVIDENCE: "bold"}


def print_results(console: Console, plan: Plan, rows: Sequence[Row]) -> None:
    score = Score.POSTERIOR if plan.settings.protocol is ProtocolName.PAPER else Score.LIKELIHOOD
    for subject in plan.subjects:
        own = [row for row in rows if row["space"] == subject.space.name]
        print_tn_table(console, own, plan.settings.sizes, score)
    for verdict in decide_per_target(rows):
        value = plan.manifest["spaces"][verdict.attack["space"]]["key_byte"]
        known = "" if value is None else f" (0x{value:02x})"
        simulated = ", on simulated traces" if plan.data.simulated else ""
        console.print(
            f"\nVerdict on {verdict.target}{known}{simulated}: {verdict.label}",
            style=_STYLES[verdict.finding],
        )
        console.print(" ".join(explain(verdict)))


def print_next_steps(console: Console, plan: Plan, report: Report) -> None:
    findings = report.findings
    lines = [("More data", wording.more_data(findings)), ("Remedies", wording.remedies(findings))]
    lines += [
        ("Report", str(report.page)),
        *_next_steps(plan, [each for _, each in findings.verdicts]),
    ]
    console.print()
    print_fields(console, lines)


def _next_steps(plan: Plan, verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    settings, run = plan.settings, plan.run
    steps = [("Curves", f"tensorboard --logdir {run.tensorboard_path}")]
    if any(verdict.finding is not Finding.RECOVERED for verdict in verdicts):
        guided = " or --search optuna" if settings.search is Search.RANDOM else ""
        steps += [
            ("Try", f"repeat the command with --models {2 * settings.models} --remedies all"),
            ("Or", f"--epochs {2 * settings.epochs}{guided}, with another --out"),
            ("Or", "another --byte, or a space with another leakage model (hw, id, hd)"),
        ]
        if settings.sizes[-1] < plan.data.profiling_available:
            steps.append(("Or", f"repeat the command with --sizes {plan.data.profiling_available}"))
        else:
            steps.append(("Or", "measure more; `python analyze.py traces` shows where they leak"))
    elif verdicts and settings.repeats == 1:
        steps.append(("Next", "repeat the command with --repeats 3, or with --remedies all"))
    return steps
