"""The only writer of a run's folder."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic

import filelock
import pandas as pd

from study.errors import InputError
from study.records.files import PARTIAL_SUFFIX, to_json, write_atomically
from study.records.journal import append_row, mend_last_line
from study.records.models import write_model
from study.records.rows import Key, Method, Result, Row, Status, is_side_attack
from study.records.run import Run

KEPT_MODELS = 5
"""Networks per space, byte and profiling size."""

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


class RunWriter(Generic[Key]):
    """Hold `locked` while using it."""

    def __init__(
        self,
        run: Run[Key],
        manifest: Mapping[str, Any],
        merit: Callable[[Row], Any],
        tables: Callable[[Collection[Row]], Mapping[str, pd.DataFrame]],
    ) -> None:
        """`merit` sorts first the rows whose weights to keep. `tables` are by file name."""
        self.run: Run[Key] = run
        self.rows: dict[Key, Row] = run.all_rows()
        self._manifest, self._merit, self._tables = manifest, merit, tables
        self._best: dict[Hashable, list[Key]] = defaultdict(list)
        write_atomically(run.manifest_path, to_json(manifest, indent=2))
        mend_last_line(run.journal_path)
        mend_last_line(run.attacks_path)
        for row in self.rows.values():
            self._rank(row)
        # A kill can leave the weights of a training that never reached the journal.
        kept = {run.weights_path(key) for keys in self._best.values() for key in keys}
        for ending in ("size", "repeat"):
            for path in set(run.folder.glob(f"models/*/*-{ending}*.safetensors*")) - kept:
                path.unlink()

    def add(self, result: Result) -> None:
        """The journal line comes last, so a row never lacks its files."""
        run, row = self.run, result.row
        key = run.key.of(row)
        self.rows[key] = row
        try:
            displaced = self._rank(row)
            if result.curves:
                write_atomically(run.curves_path(key), to_json(result.curves))
            if result.weights and displaced != key:
                write_model(run.weights_path(key), result)
            append_row(run.attacks_path if is_side_attack(row) else run.journal_path, row)
        except OSError:
            del self.rows[key]
            raise
        if displaced:
            run.weights_path(displaced).unlink(missing_ok=True)

    def mark_finished(self, spaces: Iterable[str]) -> None:
        entries = self._manifest["spaces"]
        counts = Counter(key.space for key, row in self.rows.items() if not is_side_attack(row))
        finished = entries | {
            name: {**entries[name], "finished_rows": counts[name]} for name in spaces
        }
        write_atomically(
            self.run.manifest_path, to_json({**self._manifest, "spaces": finished}, indent=2)
        )

    def write_tables(self) -> None:
        for name, table in self._tables(self.run.all_rows().values()).items():
            write_atomically(self.run.folder / f"{name}.parquet", table.to_parquet(index=False))

    def _rank(self, row: Row) -> Key | None:
        """Enters the row among the best, and returns the one that this pushes out."""
        if row["status"] != Status.OK or Method.of(row) is Method.WRONG_KEY:
            return None
        key: Any = self.run.key.of(row)
        best: list[Any] = self._best[key.rivals]
        best[:] = sorted({*best, key}, key=lambda each: (self._merit(self.rows[each]), each))
        # Of a training's last and best epoch, only the better is kept.
        twins = [each for each in best if each.origin == key.origin]
        if len(twins) == 1 and len(best) <= KEPT_MODELS:
            return None
        displaced: Key = best.pop(best.index(twins[-1]) if len(twins) > 1 else -1)
        return displaced
