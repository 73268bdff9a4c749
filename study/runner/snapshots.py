"""The files under snapshots/: where each unfinished job was a few minutes ago."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.records.models import read_model, write_model
from study.records.rows import Columns, Key, Result, StoredModel
from study.training.snapshots import Snapshot


class SnapshotFolder:
    """`identity` tells what decides a job's result. A snapshot of anything else is passed over."""

    def __init__(self, folder: Path, identity: Callable[[Any], str]) -> None:
        self._folder, self._identity = folder, identity

    def write(self, job: Any, snapshot: Snapshot) -> None:
        description = {"identity": self._identity(job), "columns": job.columns}
        content = Result({}, {}, snapshot.arrays, {**description, "outline": snapshot.outline})
        write_model(self._path(job.key), content)

    def read(self, job: Any) -> Snapshot | None:
        stored = _read(self._path(job.key))
        if stored is None or stored.description.get("identity") != self._identity(job):
            return None
        return Snapshot(stored.description["outline"], stored.arrays)

    def unfinished(self) -> Iterator[Columns]:
        """What each job's row was known to hold before it ran."""
        for stored in filter(None, map(_read, sorted(self._folder.glob("*/*.safetensors")))):
            yield stored.description.get("columns", {})

    def remove(self, job: Any) -> None:
        self._path(job.key).unlink(missing_ok=True)

    def count(self, spaces: Iterable[str]) -> int:
        return sum(len(list((self._folder / space).glob("*.safetensors"))) for space in spaces)

    def clear(self, spaces: Iterable[str], failed: Iterable[Key]) -> None:
        """Once they are finished, since a kill can leave files. A retry will need the `failed`."""
        kept = set(map(self._path, failed))
        for space in spaces:
            for path in set((self._folder / space).glob("*.safetensors*")) - kept:
                path.unlink()
            with suppress(OSError):
                (self._folder / space).rmdir()
                self._folder.rmdir()

    def _path(self, key: Key) -> Path:
        return self._folder / f"{key.file_stem}.safetensors"


def _read(path: Path) -> StoredModel | None:
    """A missing or damaged file only costs the job its progress."""
    try:
        return read_model(path)
    except InputError:
        return None
