"""The two commands in this process, which saves the start of Python and of Ray."""

import re

from typer.testing import CliRunner

from study.cli.analyze import app as analyze_app
from study.cli.run import app as run_app

APPS = {"run_study.py": run_app, "analyze.py": analyze_app}


def invoke(script, *arguments):
    """Returns what it printed."""
    inline = ["--inline"] if script == "run_study.py" else []
    result = CliRunner().invoke(APPS[script], [*map(str, arguments), *inline])
    assert result.exit_code == 0, (arguments, result.output, result.exception)
    return result.output


def run_study(line):
    return invoke("run_study.py", *line.split())


def analyze(line):
    return invoke("analyze.py", *line.split())


def verdicts(output):
    """The whole label of each verdict line of a study, since one label can contain another."""
    return re.findall(r"^Verdict on .*: (.*?) *$", output, re.M)
