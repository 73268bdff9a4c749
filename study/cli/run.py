"""run_study.py. Heavy imports wait until its options are parsed."""

import inspect
from typing import Any

import typer

from study.cli.messages import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    make_console,
    reporting_errors,
    typer_option,
)
from study.studies import OPTIONS, make_request, plan_study

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def run(**values: Any) -> None:
    """Find what networks show about a key (side channels), or what capacity does to robustness.

    Repeat a command to continue its run. More models, sizes or widths extend it.
    """
    with reporting_errors():
        request = make_request(**values)
        from study.cli.outcome_view import print_outcome
        from study.cli.progress import TerminalObserver
        from study.engine.contract import Ending
        from study.runner.execution import execute
        from study.training.devices import dedicate_process

        if request.dry_run or request.inline:
            dedicate_process()
        console = make_console()
        outcome = execute(request, plan_study, TerminalObserver(console))
        print_outcome(console, outcome)
        if outcome.ending is Ending.INTERRUPTED or outcome.crashes:
            raise typer.Exit(EXIT_FAILED if outcome.crashes else EXIT_INTERRUPTED)


def _parameter(name: str) -> inspect.Parameter:
    default, kind = typer_option(name), OPTIONS[name].typed_as
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


# typer reads a command's options from its signature.
vars(run)["__signature__"] = inspect.Signature(list(map(_parameter, OPTIONS)))
app.command()(run)


def main() -> None:
    app()
