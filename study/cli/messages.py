"""How the commands talk: wrapped on a terminal, plain lines when piped, never markup."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.table import Table

from study.errors import InputError

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

_PIPED_WIDTH = 10_000


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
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


def duration(seconds: float) -> str:
    """
    >>> duration(42), duration(200), duration(7200), duration(400_000)
    ('42 s', '3 min', '2.0 h', '4.6 days')
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.1f} days"
