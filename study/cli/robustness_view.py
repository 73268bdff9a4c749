"""How a robustness run ends: the error at each width and budget, and the verdict."""

from rich.console import Console

from study.cli.messages import print_fields, print_table
from study.robustness.curves import WORST
from study.robustness.report import wording
from study.robustness.report.build import Report
from study.robustness.report.tables import curve_table


def print_findings(console: Console, report: Report) -> None:
    for space in report.spaces:
        capacity = space.capacity
        attacks = " and ".join(wording.ATTACKS[name] for name in capacity.attacks)
        worst = ", the worst case per image" * (len(capacity.attacks) > 1)
        console.print(f"\n{space.name}: error per budget under {attacks}{worst}", style="bold")
        errors = curve_table(capacity, WORST, "error_rate")
        cells = [["Width", "Parameters", "Regime", *(cell.text for cell in errors.header[1:])]]
        for width, line in zip(capacity.widths.itertuples(), errors.rows, strict=True):
            names = [str(width.width), f"{width.params:,}", str(width.regime)]
            cells.append([*names, *(cell.text for cell in line[1:])])
        print_table(console, cells)
        console.print(wording.reliability(capacity), style="dim")
        console.print(f"\nVerdict on {space.name}: {wording.headline(capacity)}", style="bold")
        console.print(wording.evidence(capacity))
    console.print()
    print_fields(
        console, [*(("Note", each) for each in report.notices), ("Report", str(report.page))]
    )
