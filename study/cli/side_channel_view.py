"""How a run ends: the paper's table, the verdict, and what to run next."""

from collections.abc import Sequence

from rich.console import Console

from study.analysis.whole_key import whole_keys
from study.cli.messages import print_fields, print_table
from study.cli.tn_table import print_tn_table
from study.records.rows import Row, is_auxiliary
from study.sca.comparison import SIDE_BY_SIDE_NOTE, side_by_side
from study.sca.explanation import explain
from study.sca.leakage import key_name
from study.sca.metrics.scores import Score
from study.sca.planning.plan import Plan
from study.sca.planning.settings import ProtocolName, Search
from study.sca.report import wording
from study.sca.report.build import Report
from study.sca.verdict import Finding, Verdict, decide_per_target

_STYLES = {Finding.RECOVERED: "bold red", Finding.LEAKS: "bold yellow", Finding.NO_EVIDENCE: "bold"}


def print_results(console: Console, plan: Plan, rows: Sequence[Row]) -> None:
    score = Score.POSTERIOR if plan.settings.protocol is ProtocolName.PAPER else Score.LIKELIHOOD
    for experiment in plan.experiments:
        own = [r for r in rows if r["space"] == experiment.space.name and not is_auxiliary(r)]
        print_tn_table(console, own, plan.settings.sizes, score)
    verdicts = decide_per_target(rows)
    for verdict in (each for each in verdicts if each.is_studied):
        console.print(f"\n{verdict.target}: the best attack of each kind (TN)", style="bold")
        print_table(console, side_by_side(verdict))
        console.print(SIDE_BY_SIDE_NOTE, style="dim")
        value = _key_byte(plan, verdict)
        known = "" if value is None else f" (0x{value:02x})"
        simulated = ", on simulated traces" if plan.data.simulated else ""
        console.print(
            f"\nVerdict on {verdict.target}{known}{simulated}: {verdict.label}",
            style=_STYLES[verdict.finding],
        )
        console.print(" ".join(explain(verdict)))
    for whole in whole_keys(plan.run, verdicts):
        console.print(f"\nThe whole {whole.secret}", style="bold")
        print_table(console, whole.lines())
        console.print(whole.summary())


def _key_byte(plan: Plan, verdict: Verdict) -> int | None:
    """None if it varies, or if this command names no space that attacks it."""
    targets = (each.target for each in plan.experiments)
    own = (each for each in targets if key_name(each.leakage, each.byte) == verdict.target)
    return next(map(plan.data.uncut.attack_key_byte, own), None)


def print_next_steps(console: Console, plan: Plan, report: Report) -> None:
    findings = report.findings
    lines = [("More data", wording.more_data(findings)), ("Remedies", wording.remedies(findings))]
    lines += [
        ("Report", str(report.page)),
        *_next_steps(plan, [each for _, each in findings.verdicts if each.is_studied]),
    ]
    console.print()
    print_fields(console, lines)


def _next_steps(plan: Plan, verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    settings, run = plan.settings, plan.run
    steps = [("Curves", f"tensorboard --logdir {run.tensorboard_path}")]
    if any(verdict.unconfirmed for verdict in verdicts):
        steps.append(("Confirm", "profile with a fresh random key and text per trace"))
    if not plan.data.simulated and any(each.label == Finding.RECOVERED for each in verdicts):
        spaces = plan.manifest["spaces"].values()
        own = [
            f" --{kind} …"
            for kind in ("network", "labels")
            if any(s[f"{kind}_code"] for s in spaces)
        ]
        steps.append(("Attack", f"python analyze.py attack {run.folder} --data NEW{''.join(own)}"))
        if not settings.whole_key:
            steps.append(("All bytes", f"repeat the command with --byte all --out {run.folder}"))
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
