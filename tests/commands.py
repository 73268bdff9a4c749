"""The two commands in this process, which saves the start of Python and of Ray."""

import re

import pytest
from typer.testing import CliRunner

from study.cli import analyze, run
from tests.inline import without_ray

APPS = {"run_study.py": run.app, "analyze.py": analyze.app}


def invoke(script, *arguments):
    """Returns what it printed."""
    with pytest.MonkeyPatch.context() as patch:
        without_ray(patch)
        result = CliRunner().invoke(APPS[script], list(map(str, arguments)))
    assert result.exit_code == 0, (arguments, result.output, result.exception)
    return result.output


def verdicts(output):
    """The whole label of each verdict line of a study, since one label can contain another."""
    return re.findall(r"^Verdict on .*: (.*?) *$", output, re.M)
