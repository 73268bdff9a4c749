"""How the commands talk: wrapped on a terminal, plain lines when piped, never markup."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from study.errors import InputError
from study.options import flag
from study.studies import OPTIONS

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

_PIPED_WIDTH = 10_000
_NAME_COLUMNS = 3
"""The first columns of a table say what a line is, and the last of them is a word."""
_COLUMN_GAP = 3


def make_console(stderr: bool = False) -> Console:
    console = Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False
    )
    if isinstance(console.file, io.TextIOWrapper):
        console.file.reconfigure(errors="replace")
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


@contextmanager
def reporting_errors() -> Iterator[None]:
    """What the user can mend ends in one message, with no traceback."""
    try:
        yield
    except InputError as error:
        make_console(stderr=True).print(f"Error: {error}", style="red")
        raise typer.Exit(EXIT_BAD_INPUT) from None
    except KeyboardInterrupt:
        make_console(stderr=True).print("Interrupted. Repeat the command to go on.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        make_console(stderr=True).print(
            f"Error: {error}. What was finished is kept: mend that, and repeat the command.",
            style="red",
        )
        raise typer.Exit(EXIT_FAILED) from None


def print_fields(console: Console, lines: list[tuple[str, str]]) -> None:
    """Names in one column, and text that wraps in the other."""
    lines = [(name, text) for name, text in lines if text]
    if not console.is_terminal:
        width = max(len(name) for name, _ in lines)
        console.print("\n".join(f"{name:{width}}  {text}" for name, text in lines))
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(*line)
    console.print(grid)


def print_table(console: Console, cells: list[list[str]], names: int = _NAME_COLUMNS) -> None:
    """A header and its lines, in parts that fold no cell. Each repeats `names` columns."""
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*cells, strict=True)]
    room = console.width + _COLUMN_GAP - sum(widths[:names])
    per_table = max(room // max(widths[names:]), 1)
    for start in range(names, len(widths), per_table):
        header, *lines = (line[:names] + line[start : start + per_table] for line in cells)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in header:
            is_word = name == header[names - 1]
            table.add_column(name, justify="left" if is_word else "right", overflow="fold")
        for line in lines:
            table.add_row(*line)
        console.print(table)


def typer_option(name: str, default: Any = None) -> Any:
    """One of the studies' options. Its value stays text, for the option's own parser."""
    own = OPTIONS[name]
    shown = {"help": own.help, "metavar": own.metavar, "rich_help_panel": own.panel}
    return typer.Option(default, flag(name), show_default=False, **cast(Any, shown))


def print_titled(
    console: Console,
    title: str,
    cells: list[list[str]],
    remarks: str = "",
    names: int = _NAME_COLUMNS,
) -> None:
    console.print(f"\n{title}", style="bold")
    print_table(console, cells, names)
    if remarks:
        console.print(remarks, style="dim")
