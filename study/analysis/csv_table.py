"""Reads a trial table from CSV, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from study.errors import InputError
from study.reporting.export import FORMULA_STARTS

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"})

_HEADER_WITHIN = 20
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""1,234 and 1.234 could each be a thousand or a fraction."""
_WITH_DECIMALS = re.compile(r"-?(?:\d+|\d{1,3}(?:\D\d{3})+)?([.,])\d+(?:[eE][-+]?\d+)?\s?%?")
"""Its group is the last point or comma."""
_SPACES = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")


def column_name(written: str) -> str:
    """
    >>> column_name(" Profiling Size "), column_name("trainAccuracy")
    ('profiling_size', 'train_accuracy')
    """
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", written.strip()).lower()


def read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by line number, and the delimiter."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError('it is not UTF-8 text. Save it as "CSV UTF-8" or as Parquet.') from error
    try:
        delimiter, header_line = _find_header(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
        stream = io.StringIO(text)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
        lines = dict(enumerate(([_plain(cell) for cell in row] for row in reader), start=1))
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV: {error}.") from error
    header = [column_name(cell) for cell in lines[header_line]]
    below = {number: row for number, row in lines.items() if number > header_line}
    rows = {number: row for number, row in below.items() if any(row) and row != lines[header_line]}
    width = max(index for index, name in enumerate(header) if name) + 1
    for number, row in rows.items():
        if any(row[len(header) :]):
            raise InputError(
                f"line {number} has {len(row)} cells and the header {len(header)}. "
                f"Quote cells that hold {delimiter!r}."
            )
    cells = [(row + [""] * width)[:width] for row in rows.values()]
    frame = pd.DataFrame(cells, index=list(rows), columns=header[:width], dtype=object)
    return frame.loc[:, frame.columns != ""], delimiter


def decimal_mark(numbers: Iterable[str], delimiter: str) -> str | None:
    """The decimal point or comma that these numbers use. None if they do not settle it."""
    matches = (_WITH_DECIMALS.fullmatch(each) for each in numbers if not _GROUPED.fullmatch(each))
    marks = {found[1] for found in matches if found and found[0].count(found[1]) == 1}
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def parse_number(written: str, decimal: str | None, whole: bool) -> float:
    """A cell's number, or NaN if it is empty. Raises ValueError with the reason.

    `decimal` is the file's `decimal_mark`, and `whole` says that the column holds whole numbers.

    >>> parse_number("0,38", ",", False), parse_number("1,526,409", None, True)
    (0.38, 1526409.0)
    """
    if written.lower() in MISSING:
        return float("nan")
    text = _SPACES.sub("", written.removesuffix("%").strip())
    if _GROUPED.fullmatch(text) and (decimal is None or (whole and decimal in text)):
        advice = "Write numbers without thousands separators"
        raise ValueError(f"could be thousands or a fraction. {advice}")
    for mark in {".", ","} - {decimal}:
        if re.fullmatch(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?", text):
            text = text.replace(mark, "")
    try:
        return float(text.replace(",", ".")) / (100 if written.endswith("%") else 1)
    except ValueError:
        raise ValueError("is not a number. Leave the cell empty if it has no value") from None


def _find_header(lines: list[str]) -> tuple[str, int]:
    """The delimiter, and the number of the header's line. Titles may stand above it."""
    for number, line in enumerate(lines, start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if "profiling_size" in map(column_name, cells):
                return delimiter, number
    raise InputError(
        f"none of its first {_HEADER_WITHIN} lines is a header with a profiling_size column. "
        "A table needs that, and model or params."
    )


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a formula-like name text in a spreadsheet."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
