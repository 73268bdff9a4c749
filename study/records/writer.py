"""The only writer of a run's folder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, cast

import filelock

from study.errors import InputError
from study.records.files import PARTIAL_SUFFIX, to_json, write_atomically
from study.records.journal import append_row, mend_last_line
from study.records.kept import Kept
from study.records.manifest import read_manifest
from study.records.migration import FORMAT_VERSION, Manifest, pending
from study.records.models import write_model
from study.records.rows import K, R, Result
from study.records.run import Run

SUPERSEDED = "superseded"
_LOCK = ".lock"


def check_folder(run: Run[Any, Any]) -> None:
    """A run goes into its own folder, an empty one, or one that does not exist yet."""
    if file := next((path for path in run.folder.parents if path.is_file()), None):
        raise InputError(f"{file} is a file, so {run.folder} cannot be made. Give another --out.")
    if run.exists() or not run.folder.exists():
        return
    leftovers = {_LOCK, run.manifest_path.name + PARTIAL_SUFFIX}
    if not run.folder.is_dir() or any(path.name not in leftovers for path in run.folder.iterdir()):
        raise InputError(f"{run.folder} holds something other than a run. Give another --out.")


@contextmanager
def locked(run: Run[Any, Any]) -> Iterator[None]:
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


def write_manifest(run: Run[Any, Any], manifest: Manifest) -> None:
    write_atomically(run.manifest_path, to_json(manifest, indent=2))


def migrate(run: Run[Any, Any]) -> None:
    """Brings the folder to today's format. study.json comes last, so a kill leaves the old one."""
    if run.exists() and (stored := read_manifest(run.folder))["format_version"] < FORMAT_VERSION:
        for step in pending(stored, run.migrations):
            step.files(run)
        write_manifest(run, run.manifest())


def supersede(run: Run[Any, Any], own_folders: Iterable[str]) -> None:
    """Moves a run's results into a run of their own inside it.

    The run's own study.json stays, so that after a kill the same command finishes the move.
    """
    old = replace(run, folder=run.folder / SUPERSEDED)
    write_manifest(old, run.manifest())
    files = [*run.journals.values(), *(run.table_path(name).name for name in run.table_names)]
    for name in (*files, "curves", "models", "snapshots", "tensorboard", "report", *own_folders):
        if (run.folder / name).exists():
            (run.folder / name).rename(old.folder / name)


class RunWriter(Generic[K, R]):
    """Hold `locked` while using it."""

    def __init__(self, run: Run[K, R], manifest: Manifest) -> None:
        self.run, self.rows = run, run.all_rows()
        self._kept = Kept(run, self.rows.values())
        write_manifest(run, manifest)
        for name in run.journals:
            mend_last_line(run.journal_path(name))
        # A kill can leave the weights of a training that never reached the journal.
        kept = set(map(run.weights_path, self._kept.keys))
        for path in set(run.folder.glob(f"models/{run.file_pattern}.safetensors*")) - kept:
            path.unlink()

    def add(self, result: Result) -> None:
        """The journal line comes last, so a row never lacks its files."""
        run, row = self.run, cast(R, result.row)
        key, displaced = run.key.of(row), self._kept.enter(row)
        if result.curves:
            write_atomically(run.curves_path(key), to_json(result.curves))
        if result.weights and displaced != key:
            write_model(run.weights_path(key), result)
        append_row(run.journal_path(row["journal"]), row)
        self.rows[key] = row
        if displaced:
            run.weights_path(displaced).unlink(missing_ok=True)

    def write_tables(self) -> None:
        for name, table in self.run.tables(self.run.all_rows().values()).items():
            write_atomically(self.run.table_path(name), table.to_parquet(index=False))
