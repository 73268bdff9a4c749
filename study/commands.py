"""Commands for printed hints, spelt so that they work where this process was started."""

import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

_INSTALLED = {"run_study.py": "run-study", "analyze.py": "analyze-study"}


def command(name: str, *arguments: object) -> str:
    """`name` is one of our two scripts, or a program that is installed beside this Python."""
    script = Path(sys.argv[0]).with_name(name) if Path(sys.argv[0]).name in _INSTALLED else None
    if script and name in _INSTALLED:
        words = [_spelt(Path(sys.executable)), str(script)]
    else:
        program = Path(sysconfig.get_path("scripts"), _INSTALLED.get(name, name))
        words = [_spelt(program) if program.exists() else program.name]
    return shlex.join([*words, *map(str, arguments)])


def _spelt(program: Path) -> str:
    if shutil.which(program.name) == str(program):
        return program.name
    return str(program.relative_to(Path.cwd()) if Path.cwd() in program.parent.parents else program)
