"""The only writer of a run's folder."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic

import filelock
import pandas as pd

from study.errors import InputError
from study.records.files import PARTIAL_SUFFIX, to_json, write_atomically
from study.records.journal import append_row, mend_last_line
from study.records.kept import Kept, Merit
from study.records.models import write_model
from study.records.rows import Key, Result, Row, is_auxiliary
from study.records.run import Run
from study.records.table import rows_frame

SUPERSEDED = "superseded"
_LOCK = ".lock"


def check_folder(run: Run[Any]) -> None:
    """A run goes into its own folder, an empty one, or one that does not exist yet."""
    if file := next((path for path in run.folder.parents if path.is_file()), None):
        raise InputError(f"{file} is a file, so {run.folder} cannot be made. Give another --out.")
    if run.exists() or not run.folder.exists():
        return
    leftovers = {_LOCK, run.manifest_path.name + PARTIAL_SUFFIX}
    if not run.folder.is_dir() or any(path.name not in leftovers for path in run.folder.iterdir()):
        raise InputError(f"{run.folder} holds something other than a run. Give another --out.")


@contextmanager
def locked(run: Run[Any]) -> Iterator[None]:
    """The system releases the lock when its holder dies."""
    lock = filelock.FileLock(run.folder / _LOCK)
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(
            f"Another study is running in {run.folder}. Wait for it, or give another --out."
        ) from error
    except OSError as error:
        raise InputError(f"{run.folder} cannot be written to: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def drop_side_column(run: Run[Any], name: str) -> None:
    """From the auxiliary attacks' journal and table."""
    rows = [{k: v for k, v in row.items() if k != name} for row in run.auxiliary_rows().values()]
    table = rows_frame(rows, run.key._fields)
    write_atomically(run.folder / "attacks.parquet", table.to_parquet(index=False))
    write_atomically(run.attacks_path, b"".join(map(to_json, rows)))


def supersede(run: Run[Any], manifest: Mapping[str, Any]) -> None:
    """Moves a run's results into a run of their own inside it, which gets this manifest.

    The run's own study.json stays, so that after a kill the same command finishes the move.
    """
    old = Run(run.folder / SUPERSEDED, run.key)
    write_atomically(old.manifest_path, to_json(manifest, indent=2))
    results = ("journal.jsonl", "attacks.jsonl", "curves", "models", "snr", "tensorboard", "report")
    for name in (*results, *run.table_names()):
        if (run.folder / name).exists():
            (run.folder / name).rename(old.folder / name)


class RunWriter(Generic[Key]):
    """Hold `locked` while using it."""

    def __init__(
        self,
        run: Run[Key],
        manifest: Mapping[str, Any],
        merit: Merit,
        tables: Callable[[Collection[Row]], Mapping[str, pd.DataFrame]],
    ) -> None:
        """`tables` are by file name."""
        self.run: Run[Key] = run
        self.rows: dict[Key, Row] = run.all_rows()
        self._manifest, self._tables = manifest, tables
        self._kept: Kept[Key] = Kept(run.key, merit, self.rows.values())
        write_atomically(run.manifest_path, to_json(manifest, indent=2))
        mend_last_line(run.journal_path)
        mend_last_line(run.attacks_path)
        # A kill can leave the weights of a training that never reached the journal.
        kept = set(map(run.weights_path, self._kept.keys))
        for ending in ("size", "repeat"):
            for path in set(run.folder.glob(f"models/*/*-{ending}*.safetensors*")) - kept:
                path.unlink()

    def add(self, result: Result) -> None:
        """The journal line comes last, so a row never lacks its files."""
        run, row = self.run, result.row
        key = run.key.of(row)
        displaced = self._kept.enter(row)
        if result.curves:
            write_atomically(run.curves_path(key), to_json(result.curves))
        if result.weights and displaced != key:
            write_model(run.weights_path(key), result)
        append_row(run.attacks_path if is_auxiliary(row) else run.journal_path, row)
        self.rows[key] = row
        if displaced:
            run.weights_path(displaced).unlink(missing_ok=True)

    def mark_finished(self, spaces: Collection[str]) -> None:
        for space in spaces:
            for path in self.run.curves_without_row(space, self.rows):
                path.unlink()
        entries = self._manifest["spaces"]
        counts = Counter(key.space for key, row in self.rows.items() if not is_auxiliary(row))
        finished = entries | {
            name: {**entries[name], "finished_rows": counts[name]} for name in spaces
        }
        write_atomically(
            self.run.manifest_path, to_json({**self._manifest, "spaces": finished}, indent=2)
        )

    def write_tables(self) -> None:
        for name, table in self._tables(self.run.all_rows().values()).items():
            write_atomically(self.run.folder / f"{name}.parquet", table.to_parquet(index=False))
