"""How a run ends: the paper's table, the verdict, and what to run next."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from study.cli.messages import print_fields
from study.protocol.plan import Plan
from study.protocol.settings import ProtocolName
from study.records.rows import BASELINE, Row, RowKey, Status
from study.report import wording
from study.report.build import Report
from study.sca.scores import Score, all_sets
from study.sca.tweaks import Tweak
from study.sca.verdict import Finding, Verdict, decide_per_target, describe_training, explain

_MOST_LINES = 40
_STYLES = {Finding.RECOVERED: "bold red", Finding.LEAKS: "bold yellow", Finding.NO_EVIDENCE: "bold"}


def print_results(console: Console, plan: Plan, rows: Sequence[Row]) -> None:
    score = Score.POSTERIOR if plan.settings.protocol is ProtocolName.PAPER else Score.LIKELIHOOD
    for subject in plan.subjects:
        _print_table(
            console, plan, [row for row in rows if row["space"] == subject.space.name], score
        )
    for verdict in decide_per_target(rows):
        value = plan.manifest["spaces"][verdict.attack["space"]]["key_byte"]
        known = "" if value is None else f" (0x{value:02x})"
        simulated = ", on simulated traces" if plan.data.simulated else ""
        console.print(
            f"\nVerdict on {verdict.target}{known}{simulated}: {verdict.label}",
            style=_STYLES[verdict.finding],
        )
        console.print(" ".join(explain(verdict)))
    _print_failures(console, [row for row in rows if row["status"] == Status.FAILED])


def print_next_steps(console: Console, plan: Plan, report: Report) -> None:
    findings = report.findings
    lines = [("More data", wording.more_data(findings)), ("Remedies", wording.remedies(findings))]
    lines += [
        ("Report", str(report.page)),
        *_next_steps(plan, [each for _, each in findings.verdicts]),
    ]
    console.print()
    print_fields(console, lines)


def _print_table(console: Console, plan: Plan, rows: Sequence[Row], score: Score) -> None:
    lines: dict[tuple[int, str], dict[int, Row]] = defaultdict(dict)
    swept = {row["model"] for row in rows if not row["screening"]}
    for row in sorted(rows, key=RowKey.of):
        is_shown = row["model"] in swept or not swept
        if is_shown and row["repeat"] == 0 and row["variant"] not in list(Tweak):
            lines[row["model"], row["variant"]][row["profiling_size"]] = row
    params = {
        row["model"]: row["params"]
        for row in rows
        if row["variant"] == BASELINE and "params" in row
    }
    best_first = sorted(
        lines, key=lambda line: min(_merit(row, score) for row in lines[line].values())
    )
    table = Table(
        "Model", "Parameters", "Variant", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    for size in plan.settings.sizes:
        table.add_column(f"{size:,}")
    for column in table.columns:
        column.justify, column.overflow = "left" if column.header == "Variant" else "right", "fold"
    for model, variant in sorted(
        best_first[:_MOST_LINES],
        key=lambda line: (params.get(line[0], 0), line[0], line[1] != BASELINE),
    ):
        cells = [_cell(lines[model, variant].get(size), score) for size in plan.settings.sizes]
        name = (str(model), f"{params[model]:,}" if model in params else "")
        table.add_row(*name, variant, *cells)
    console.print(
        f"\n{rows[0]['space']}: attack traces needed (TN) per profiling size, {score} score",
        style="bold",
    )
    console.print(table)
    models = len({row["model"] for row in rows})
    statuses = Counter(
        row["status"] for row in rows if row["screening"] and row["status"] != Status.OK
    )
    aside = "".join(f", {count} {status}" for status, count in sorted(statuses.items()))
    more = (
        f" These are the best {_MOST_LINES} of {len(lines)} lines."
        if len(lines) > _MOST_LINES
        else ""
    )
    console.print(
        f"{len(swept)} of {models} models went on after the screen{aside}. Means over all sets; "
        f"≥: some sets not broken; GE: the key's mean rank where it was not recovered.{more}",
        style="dim",
    )


def _merit(row: Row, score: Score) -> tuple[float, float]:
    return all_sets(row, score).merit if row["status"] == Status.OK else (float("inf"), 0)


def _cell(row: Row | None, score: Score) -> str:
    if row is None or row["status"] != Status.OK:
        return "" if row is None else str(row["status"])
    sets = all_sets(row, score)
    return f"GE {sets.ge:.1f}" if sets.tn is None else sets.tn_text()


def _print_failures(console: Console, failed: Sequence[Row]) -> None:
    if not failed:
        return
    console.print(
        f"\n{len(failed):,} trainings crashed. They are no part of any verdict, "
        "and repeating the command retries them.",
        style="red",
    )
    for row in list({row["error"]: row for row in failed}.values())[:3]:
        console.print(f"  {describe_training(row)}: {row['error']}")


def _next_steps(plan: Plan, verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    settings, run = plan.settings, plan.run
    steps = [("Curves", f"tensorboard --logdir {run.tensorboard_path}")]
    if any(verdict.finding is not Finding.RECOVERED for verdict in verdicts):
        steps += [
            (
                "Try",
                f"repeat the command with --models {2 * settings.models} --remedies all",
            ),
            ("Or", f"--epochs {2 * settings.epochs} or --search optuna, with another --out"),
            ("Or", "another --byte, or a space with another leakage model (hw, id, hd)"),
        ]
        if settings.sizes[-1] < plan.data.profiling_available:
            steps.append(("Or", f"repeat the command with --sizes {plan.data.profiling_available}"))
        else:
            steps.append(("Or", "measure more, and check that their window covers the target"))
    elif settings.repeats == 1:
        steps.append(("Next", "repeat the command with --repeats 3, or with --remedies all"))
    return steps
