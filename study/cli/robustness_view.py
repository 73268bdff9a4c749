"""How a robustness run ends: the error at each width and budget, and the verdict."""

from rich.console import Console

from study.cli.messages import print_fields, print_table, print_titled
from study.robustness.curves import WORST
from study.robustness.report import wording
from study.robustness.report.build import Report
from study.robustness.report.tables import claim_table, error_table


def print_findings(console: Console, report: Report) -> None:
    for space in report.spaces:
        capacity = space.capacity
        attacks = " and ".join(wording.ATTACKS[name] for name in capacity.attacks)
        worst = ", the worst case per image" if len(capacity.attacks) > 1 else ""
        errors = error_table(capacity, WORST, "error_rate")
        cells = [["Width", "Parameters", "Regime", *(cell.text for cell in errors.header[1:])]]
        for width, line in zip(capacity.widths.itertuples(), errors.rows, strict=True):
            names = [str(width.width), f"{width.params:,}", str(width.regime)]
            cells.append([*names, *(cell.text for cell in line[1:])])
        title = f"{space.name}: error per budget under {attacks}{worst}"
        remarks = f"{wording.seeds_note(capacity)} {wording.reliability(capacity)}"
        print_titled(console, title, cells, remarks)
        console.print(f"\nVerdict on {space.name}: {wording.headline(capacity)}", style="bold")
        console.print(wording.evidence(capacity))
        if compared := claim_table(capacity):
            lines = (compared.header, *compared.rows)
            print_table(console, [[cell.text for cell in line] for line in lines], names=1)
    console.print()
    print_fields(
        console, [*(("Note", each) for each in report.notices), ("Report", str(report.page))]
    )
