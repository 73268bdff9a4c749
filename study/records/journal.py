"""The record of a run: one JSON line per finished training. The last line per key wins."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.records.files import to_json
from study.records.rows import Columns, stored_columns


def read_journal(path: Path, key_columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Its rows in order. A last line that was cut short is not a row."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for number, line in enumerate(lines, start=1):
        if (row := _parse(line)) and all(name in row for name in key_columns):
            yield row
        elif line.endswith(b"\n") and line.strip():
            raise InputError(
                f"{path}: line {number} is damaged. Delete that line, and repeating the study's "
                "command trains its model again."
            )


def mend_last_line(path: Path) -> None:
    """Make the journal end with a whole line, so that it can be appended to."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        content = file.read()
        tail = content.rpartition(b"\n")[2]
        if _parse(tail):
            file.write(b"\n")
        else:
            file.truncate(len(content) - len(tail))


def append_row(path: Path, row: Columns) -> None:
    """Returns once the line is on disk."""
    with path.open("ab") as file:
        file.write(to_json(stored_columns(row)))
        file.flush()
        os.fsync(file.fileno())


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None
