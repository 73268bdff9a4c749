"""The paper's table in the terminal: model, parameters, and TN per profiling size."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from study.records.rows import BASELINE, Row, Status
from study.sca.scores import NOTABLE_RATIO, Score, all_sets
from study.sca.tweaks import Tweak
from study.words import counted

_MOST_LINES = 40
_NAME_COLUMNS = 3
_COLUMN_GAP = 3


def print_tn_table(
    console: Console, rows: Sequence[Row], sizes: Sequence[int], score: Score
) -> None:
    """`rows` are those of one space."""
    swept = {row["model"] for row in rows if not row["screening"]}
    lines: dict[tuple[int, str], dict[int, Row]] = defaultdict(dict)
    for row in rows:
        is_shown = row["model"] in swept or not swept
        if is_shown and row["repeat"] == 0 and row["variant"] not in list(Tweak):
            lines[row["model"], row["variant"]][row["profiling_size"]] = row
    params = {row["model"]: row.get("params", 0) for row in rows if row["screening"]}
    best = sorted(lines, key=lambda line: (min(map(_merit, lines[line].values())), line))[
        :_MOST_LINES
    ]
    best.sort(key=lambda line: (params.get(line[0], 0), line[0], line[1] != BASELINE, line[1]))
    cells = [["Model", "Parameters", "Variant", *(f"{size:,}" for size in sizes)]]
    for model, variant in best:
        figures = [_cell(lines[model, variant].get(size), score) for size in sizes]
        cells.append(
            [str(model), f"{params[model]:,}" if params.get(model) else "", variant, *figures]
        )
    title = f"{rows[0]['space']}: attack traces needed (TN) per profiling size, {score} score"
    console.print(f"\n{title}", style="bold")
    for table in _fitted(cells, console.width):
        console.print(table)
    statuses = Counter(
        row["status"] for row in rows if row["screening"] and row["status"] != Status.OK
    )
    facts = [
        f"{counted(len(params), 'model')} screened",
        *(f"{n} {name}" for name, n in sorted(statuses.items())),
    ]
    facts += [f"{len(swept)} swept"] if swept else []
    facts += (
        [f"the best {_MOST_LINES} of {len(lines)} lines shown"] if len(lines) > _MOST_LINES else []
    )
    console.print(
        f"{', '.join(facts)}. First seed, means over all sets. GE: the key's mean rank, where it "
        "was not recovered. ≥: some sets were not broken. In brackets: the other score, where it "
        "does notably better.",
        style="dim",
    )


def _fitted(cells: list[list[str]], width: int) -> Iterator[Table]:
    """As many tables as it takes to show every size without folding a cell."""
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*cells, strict=True)]
    room = width + _COLUMN_GAP - sum(widths[:_NAME_COLUMNS])
    per_table = max(room // max(widths[_NAME_COLUMNS:]), 1)
    for start in range(_NAME_COLUMNS, len(widths), per_table):
        header, *lines = (line[:_NAME_COLUMNS] + line[start : start + per_table] for line in cells)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name in header:
            table.add_column(
                name, justify="left" if name == "Variant" else "right", overflow="fold"
            )
        for line in lines:
            table.add_row(*line)
        yield table


def _merit(row: Row) -> tuple[float, float]:
    return (
        min(all_sets(row, score).merit for score in Score)
        if row["status"] == Status.OK
        else (math.inf, 0)
    )


def _cell(row: Row | None, score: Score) -> str:
    if row is None or row["status"] != Status.OK:
        return "" if row is None else str(row["status"])
    sets = all_sets(row, score)
    other = all_sets(row, score.other)
    is_better = other.tn is not None and NOTABLE_RATIO * other.tn < (sets.tn or math.inf)
    figure = f"GE {sets.ge:.1f}" if sets.tn is None else sets.tn_text()
    return f"{figure} ({other.tn_text()})" if is_better else figure
