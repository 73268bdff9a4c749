"""How a study's command ends."""

from rich.console import Console

from study.cli.robustness_view import print_findings
from study.cli.side_channel_view import print_conclusion
from study.robustness.report.build import Report as RobustnessReport
from study.runner.execution import Outcome
from study.sca.report.build import Report
from study.sca.study import SideChannelStudy


def print_outcome(console: Console, outcome: Outcome) -> None:
    if isinstance(outcome.report, RobustnessReport):
        print_findings(console, outcome.report)
    elif isinstance(outcome.report, Report) and isinstance(outcome.study, SideChannelStudy):
        print_conclusion(console, outcome.report, outcome.study.key_byte)
    else:
        console.print(outcome.message)
    for number, line in enumerate(outcome.crashes):
        console.print(line if number else f"\n{line}", style=None if number else "red")
