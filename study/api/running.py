"""`study.run`."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from study.api import progress, results
from study.api.arrays import in_memory
from study.api.functions import as_plugin
from study.api.process import plain_process
from study.api.results import Results
from study.api.wording import errors_in_python, in_python
from study.cli.messages import make_console
from study.cli.outcome_view import print_outcome
from study.cli.progress import TerminalObserver
from study.engine.contract import Ending
from study.runner.execution import execute
from study.runner.progress import Observer
from study.studies import OPTIONS, make_request, plan_study

Spaces = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Data = str | os.PathLike[str] | Mapping[str, Any] | None


@overload
def run(
    space: Spaces = None, data: Data = None, *, dry_run: Literal[True], **options: Any
) -> None: ...


@overload
def run(
    space: Spaces = None, data: Data = None, *, verbose: bool = False, **options: Any
) -> Results: ...


def run(
    space: Spaces = None, data: Data = None, *, verbose: bool = False, **options: Any
) -> Results | None:
    """Runs a study, or continues it, and returns its results as `study.open` does.

    `data` is a path, or a dict of arrays with the names that they would have in a file. `network`
    and `labels` may be functions. `verbose` prints what the command would, and `dry_run` prints
    the plan and returns None. A mistake raises `InputError`, and a study that is stopped early or
    has crashed trainings gives a warning.

    The other arguments are the command's options. Lists, pairs and bytes may replace text:
    """
    with errors_in_python(), plain_process():
        # NumPy's and torch's values become Python's.
        options = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in options.items()}
        options |= {"data": data}
        for name in options.keys() & {"data", "attack_data"}:
            options[name] = in_memory(name, options[name])
        for name in options.keys() & {"network", "labels"}:
            options[name] = as_plugin(name, options[name])
        for name in options.keys() & {"first_look", "align", "level", "filter"}:
            options[name] = "off" if options[name] is False else options[name]
        request = make_request(space=space, **options)
        if request.kept_note:
            warnings.warn(in_python(request.kept_note), stacklevel=2)
        console = make_console() if verbose or request.dry_run else None
        quiet = progress.NotebookObserver() if progress.in_notebook() else Observer()
        outcome = execute(request, plan_study, TerminalObserver(console) if console else quiet)
    if console:
        print_outcome(console, outcome)
    if outcome.ending is None:
        return None
    if outcome.ending is Ending.INTERRUPTED:
        raise KeyboardInterrupt(in_python(outcome.message))
    if trouble := "\n".join(filter(None, [outcome.message, *outcome.crashes])):
        warnings.warn(in_python(trouble), stacklevel=2)
    return results.open(request.folder)


def _with_options(function: Any) -> None:
    """So that help() and a notebook's completion show them."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    names = [name for name in OPTIONS if name not in signature.parameters]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names
    ]
    function.__signature__ = signature.replace(parameters=[*own, *added])
    lines = (f"\n    {name}: {in_python(OPTIONS[name].help)}" for name in ("space", *names))
    function.__doc__ = f"{function.__doc__}{''.join(lines)}"


_with_options(run)
