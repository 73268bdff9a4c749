"""What a run's folder has lost. All of it can be made again by repeating the study's command."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import pyarrow
import pyarrow.parquet

from study.records.kept import Kept
from study.records.rows import K
from study.records.run import Run
from study.words import counted, listed

_MOST_NAMED = 4


@dataclass(frozen=True)
class Damage(Generic[K]):
    cut_short: Collection[str]
    """The journals that have lost rows."""
    files: Collection[str]
    """The other files that are missing or cannot be read, relative to the run."""
    redo: Collection[K]
    """The work that makes the curves and models among them."""

    @classmethod
    def of(cls, run: Run[K, Any]) -> "Damage[K]":
        first = _find(run)
        if not first.cut_short and not first.files:
            return first
        # A running study deletes the models that better ones push out.
        second = _find(run)
        journals = [name for name in first.cut_short if name in second.cut_short]
        return cls(journals, [name for name in first.files if name in second.files], second.redo)

    def summary(self) -> str:
        """The first few lost files by name. Empty if nothing is lost."""
        return _some([*self.cut_short, *self.files])

    def notes(self) -> list[str]:
        notes = []
        if self.cut_short:
            notes.append(
                f"Rows are missing from {listed(self.cut_short)}, so a stronger attack may be left"
                " out. Repeating the study's command makes them again."
            )
        if self.files:
            notes.append(
                f"Damaged or missing, and done without: {_some(self.files)}. Repeating the"
                f" study's command makes {'them' if len(self.files) > 1 else 'it'} again."
            )
        return notes


def _some(names: Collection[str]) -> str:
    more = [counted(len(names) - _MOST_NAMED, "more file")] if len(names) > _MOST_NAMED else []
    return listed([*list(names)[:_MOST_NAMED], *more])


def _find(run: Run[K, Any]) -> Damage[K]:
    # Before the journals, which a running study writes first.
    tables = {name: _table_rows(run.table_path(name)) for name in run.table_names}
    rows = run.all_rows()
    kept = sorted(Kept(run, rows.values()).keys, key=run.weights_path)
    with_curves = [key for key, row in rows.items() if run.leaves_files(row)]
    lost = {run.weights_path(key): key for key in kept if not run.model(key)}
    lost |= {run.curves_path(key): key for key in with_curves if not run.curves(key)}
    paths = [*lost, *run.own_losses(rows)]
    if run.expects_tables(rows.values()):
        paths += [run.table_path(name) for name, count in tables.items() if count is None]
    counts = Counter(row["journal"] for row in rows.values())
    paths += [run.journal_path(name) for name in run.journals if counts[name] < (tables[name] or 0)]
    names = [str(path.relative_to(run.folder)) for path in paths]
    short = sorted(set(names) & set(run.journals.values()))
    files = [name for name in names if name not in short]
    return Damage(short, files, {key.origin for key in lost.values()})


def _table_rows(path: Path) -> int | None:
    try:
        return int(pyarrow.parquet.read_metadata(path).num_rows)
    except (OSError, pyarrow.ArrowException):
        return None
