"""Tables as cells of plain text, which the templates escape."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

MOST_ROWS = 500
"""Of a table on the page. Its CSV file has all."""


@dataclass(frozen=True)
class Cell:
    text: str
    style: str = ""
    note: str = ""
    """Smaller, below the text."""


@dataclass(frozen=True)
class Table:
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]

    @property
    def shown(self) -> Sequence[Sequence[Cell]]:
        return self.rows[:MOST_ROWS]

    def __bool__(self) -> bool:
        return bool(self.rows)

    def frame(self) -> pd.DataFrame:
        texts = [[cell.text for cell in row] for row in self.rows]
        return pd.DataFrame(texts, columns=[cell.text for cell in self.header])


def make_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    """Each row has a `Cell` or a plain string per heading. Headings align as their cells do."""
    cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    right_aligned = {at for row in cells for at, cell in enumerate(row) if "right" in cell.style}
    heads = [right(text) if at in right_aligned else Cell(text) for at, text in enumerate(header)]
    return Table(heads, cells)


def headed_table(rows: Iterable[Mapping[str, Any]]) -> Table:
    """From rows that each map the same headings to cells."""
    lines = list(rows)
    return make_table(list(lines[0]) if lines else [], [list(line.values()) for line in lines])


def text_table(lines: Sequence[Sequence[str]], words: int = 2) -> Table:
    """From a header and its lines, as the terminal shows them. Only column `words` is no number."""
    header, *rows = lines
    cells = [[each if at == words else right(each) for at, each in enumerate(row)] for row in rows]
    return make_table(header, cells)


def records(table: pd.DataFrame) -> Iterable[Any]:
    return table.to_dict("records")


def tag(word: str) -> Cell:
    """A word that the style sheet colours by its meaning, such as a regime."""
    return Cell(word, word)


def right(text: str) -> Cell:
    return Cell(text, "right")


def number(value: Any, decimals: int = 0) -> Cell:
    return right("" if pd.isna(value) else f"{value:,.{decimals}f}")
