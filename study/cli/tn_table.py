"""The paper's table in the terminal: model, parameters, and TN per profiling size."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console

from study.cli.messages import print_table
from study.records.rows import BASELINE, Row, Status
from study.sca.metrics.scores import NOTABLE_RATIO, Score, all_sets
from study.sca.tweaks import Tweak
from study.words import counted

_MOST_LINES = 40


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
    print_table(console, cells)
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
    return f"{sets.text()} ({other.tn_text()})" if is_better else sets.text()
