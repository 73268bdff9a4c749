"""A run's folder, and reading from it. Each study's subclass says what its rows are."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, cast

import pandas as pd

from study.errors import InputError
from study.records.fingerprints import package_versions
from study.records.journal import read_journal
from study.records.manifest import MANIFEST, read_manifest
from study.records.migration import FORMAT_VERSION, Manifest, Migration, upgraded
from study.records.models import read_model
from study.records.rows import TRIALS, K, R, Status, StoredModel, stored_columns


@dataclass(frozen=True)
class Run(ABC, Generic[K, R]):
    """K names a row, and R is a row."""

    folder: Path

    kind: ClassVar[str]
    key: ClassVar[Any]
    """The class K."""
    table_names: ClassVar[Sequence[str]]
    file_pattern: ClassVar[str]
    """Matches every key's `file_stem`, and not the files that a user may put beside them."""
    journals: ClassVar[Mapping[str, str]] = {TRIALS: "journal.jsonl"}
    """File names, by the table that each one fills."""
    migrations: ClassVar[Mapping[int, Migration]] = {}
    """By the format that each starts from. A format that changed nothing for a study has none."""

    @abstractmethod
    def merit(self, row: R) -> Any:
        """Sorts first the rows whose weights to keep."""

    @abstractmethod
    def tables(self, rows: Collection[R]) -> Mapping[str, pd.DataFrame]:
        """The dataframes that are stored as Parquet, by the names in `table_names`."""

    def frame(self, rows: Iterable[R], numbers: Iterable[str] = ()) -> pd.DataFrame:
        """Sorted by key. The columns in `numbers` stay floats, even if null in every row."""
        # Failed trainings have the fewest columns, so the fullest row sets the column order.
        records, keys = (
            sorted(map(stored_columns, rows), key=len, reverse=True),
            [*self.key._fields],
        )
        frame = pd.DataFrame(records or {key: [] for key in keys}).sort_values(
            keys, ignore_index=True
        )
        return frame.astype({name: float for name in numbers if name in frame})

    def leaves_files(self, row: R) -> bool:
        """Whether the row has curves."""
        return row["status"] != Status.FAILED

    def leaves_weights(self, row: R) -> bool:
        return row["status"] == Status.OK and self.leaves_files(row)

    def expects_tables(self, rows: Collection[R]) -> bool:
        return bool(rows)

    def own_losses(self, rows: Mapping[K, R]) -> list[Path]:
        """Journals cut short and files lost, where only this study can tell."""
        return []

    @property
    def manifest_path(self) -> Path:
        return self.folder / MANIFEST

    @property
    def tensorboard_path(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def report_path(self) -> Path:
        return self.folder / "report"

    @property
    def snapshots_path(self) -> Path:
        return self.folder / "snapshots"

    def journal_path(self, name: str = TRIALS) -> Path:
        return self.folder / self.journals[name]

    def table_path(self, name: str) -> Path:
        return self.folder / f"{name}.parquet"

    def curves_path(self, key: K) -> Path:
        return self.folder / "curves" / f"{key.file_stem}.json"

    def weights_path(self, key: K) -> Path:
        return self.folder / "models" / f"{key.file_stem}.safetensors"

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def manifest(self) -> Manifest:
        """The content of study.json in today's format; empty if there is no run yet."""
        if not self.exists():
            return {}
        manifest = read_manifest(self.folder)
        if manifest["kind"] != self.kind:
            raise InputError(
                f"{self.folder} holds a {manifest['kind']} study, not a {self.kind} one."
                " Name another folder."
            )
        return upgraded(manifest, self.migrations)

    def new_manifest(self, settings: Any, package: str, **sections: Any) -> Manifest:
        """It keeps the versions that created the run, of the usual packages and of this one."""
        head = {"format_version": FORMAT_VERSION, "kind": self.kind, "settings": asdict(settings)}
        versions = self.manifest().get("versions") or package_versions(package)
        return {**head, **sections, "versions": versions}

    def rows(self, journal: str = TRIALS) -> dict[K, R]:
        """The last line per key."""
        return {self.key.of(row): row for row in self.lines(journal)}

    def lines(self, journal: str) -> Iterator[R]:
        """In the order in which they were written."""
        for line in read_journal(self.journal_path(journal), self.key._fields):
            yield cast(R, line | {"journal": journal})

    def all_rows(self) -> dict[K, R]:
        return {key: row for name in self.journals for key, row in self.rows(name).items()}

    def model(self, key: K) -> StoredModel | None:
        """The row's saved model. None if its weights were not kept, or are damaged."""
        try:
            return read_model(self.weights_path(key))
        except InputError:
            return None

    def curves(self, key: K) -> dict[str, Any]:
        """A training's epoch and attack curves."""
        return read_figures(self.curves_path(key))

    def has_events(self) -> bool:
        return any(self.tensorboard_path.rglob("events.*"))


def read_figures(path: Path) -> dict[str, Any]:
    """A JSON file of curves or ratios. Empty if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
