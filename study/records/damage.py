"""What a run's folder has lost. All of it can be made again by repeating the study's command."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import pyarrow
import pyarrow.parquet

from study.records.kept import Kept, Merit
from study.records.rows import Key, Method, Status, is_auxiliary
from study.records.run import Kind, Run
from study.words import counted, listed

_MOST_NAMED = 4
_JOURNALS = {"trials.parquet": "journal.jsonl", "attacks.parquet": "attacks.jsonl"}


@dataclass(frozen=True)
class Damage(Generic[Key]):
    cut_short: Collection[str]
    """The journals that have lost rows."""
    files: Collection[str]
    """The other files that are missing or cannot be read, relative to the run."""
    redo: Collection[Key]
    """The work that makes the curves and models among them."""

    @classmethod
    def of(cls, run: Run[Key], merit: Merit) -> "Damage[Key]":
        first = _find(run, merit)
        if not first.cut_short and not first.files:
            return first
        # A running study deletes the models that better ones push out.
        second = _find(run, merit)
        journals = [name for name in first.cut_short if name in second.cut_short]
        return cls(journals, [name for name in first.files if name in second.files], second.redo)

    def summary(self) -> str:
        """Empty if nothing is lost."""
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


def _find(run: Run[Key], merit: Merit) -> Damage[Key]:
    # Before the journals, which a running study writes first.
    tables = {name: _table_rows(run.folder / name) for name in run.table_names()}
    manifest, rows = run.manifest(), run.all_rows()
    lost = {
        run.curves_path(key): key
        for key, row in rows.items()
        if row["status"] != Status.FAILED and not Method.of(row).is_control and not run.curves(key)
    }
    kept = sorted(Kept(run.key, merit, rows.values()).keys)
    lost = {run.weights_path(key): key for key in kept if not run.model(key)} | lost
    files = [str(path.relative_to(run.folder)) for path in lost]
    finished = _finished_spaces(manifest)
    files += [f"snr/{space}.json" for space in finished if not run.snr(space)]
    if finished or (rows and manifest["kind"] == Kind.ROBUSTNESS):
        files += [name for name, count in tables.items() if count is None]
    sides = sum(map(is_auxiliary, rows.values()))
    counts = {"trials.parquet": len(rows) - sides, "attacks.parquet": sides}
    short = {_JOURNALS[name] for name, count in counts.items() if count < (tables.get(name) or 0)}
    for space in finished:
        trainings = sum(key.space == space and not is_auxiliary(r) for key, r in rows.items())
        if trainings < manifest["spaces"][space]["finished_rows"]:
            short.add(run.journal_path.name)
        elif run.curves_without_row(space, rows):
            short.add(run.attacks_path.name)
    return Damage(sorted(short), files, {key.origin for key in lost.values()})


def _finished_spaces(manifest: Mapping[str, Any]) -> list[str]:
    spaces = manifest.get("spaces", {})
    return [name for name, entry in spaces.items() if entry.get("finished_rows")]


def _table_rows(path: Path) -> int | None:
    try:
        return int(pyarrow.parquet.read_metadata(path).num_rows)
    except (OSError, pyarrow.ArrowException):
        return None
