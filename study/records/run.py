"""A run's folder, and reading from it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Generic

from study.errors import InputError
from study.records.journal import read_journal
from study.records.models import StoredModel, read_model
from study.records.rows import Key, Row, RowKey, WidthKey

FORMAT_VERSION = 1
MANIFEST = "study.json"

_TABLES = ("trials.parquet", "attacks.parquet", "curves.parquet")
_SECTIONS = {"kind", "settings", "data", "spaces", "versions"}


class Kind(StrEnum):
    SIDE_CHANNEL = "side-channel"
    ROBUSTNESS = "robustness"


_KINDS = {RowKey: Kind.SIDE_CHANNEL, WidthKey: Kind.ROBUSTNESS}


def run_folder(path: Path) -> Path | None:
    """The run that a path names. Its journal and tables stand for it."""
    is_part = path.name == MANIFEST or path.suffix == ".jsonl" or path.name in _TABLES
    folder = path.parent if is_part and not path.is_dir() else path
    return folder if (folder / MANIFEST).is_file() else None


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
        if not is_newer and (missing := _SECTIONS - manifest.keys()):
            raise KeyError(*sorted(missing))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} cannot be read as a run's settings ({error!r}). "
            "Restore it from a copy, or name another folder."
        ) from error
    if is_newer:
        raise InputError(
            f"{folder} has format version {manifest['format_version']}, and this release "
            f"reads up to {FORMAT_VERSION}. Upgrade capacity-study."
        )
    return manifest


@dataclass(frozen=True)
class Run(Generic[Key]):
    folder: Path
    key: type[Key]

    @property
    def manifest_path(self) -> Path:
        return self.folder / MANIFEST

    @property
    def journal_path(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def attacks_path(self) -> Path:
        """A second journal, for the auxiliary attacks."""
        return self.folder / "attacks.jsonl"

    @property
    def tensorboard_path(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def report_path(self) -> Path:
        return self.folder / "report"

    def curves_path(self, key: Key) -> Path:
        return self.folder / "curves" / f"{key.file_stem}.json"

    def weights_path(self, key: Key) -> Path:
        return self.folder / "models" / f"{key.file_stem}.safetensors"

    def snr_path(self, space: str) -> Path:
        return self.folder / "snr" / f"{space}.json"

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def manifest(self) -> dict[str, Any]:
        """The content of study.json; empty if there is no run yet."""
        manifest = read_manifest(self.folder) if self.exists() else {}
        if manifest and manifest["kind"] != _KINDS[self.key]:
            raise InputError(
                f"{self.folder} holds a {manifest['kind']} study, not a {_KINDS[self.key]} one."
                " Name another folder."
            )
        return manifest

    def rows(self) -> dict[Key, Row]:
        return read_journal(self.journal_path, self.key)

    def auxiliary_rows(self) -> dict[Key, Row]:
        return read_journal(self.attacks_path, self.key)

    def all_rows(self) -> dict[Key, Row]:
        """Of both journals."""
        return self.rows() | self.auxiliary_rows()

    def model(self, key: Key) -> StoredModel | None:
        """None if its weights were not kept, or are damaged."""
        try:
            return read_model(self.weights_path(key))
        except InputError:
            return None

    def curves(self, key: Key) -> dict[str, Any]:
        """A training's epoch and GE curves; empty if it has none, or they are damaged."""
        return _figure_data(self.curves_path(key))

    def snr(self, space: str) -> dict[str, Any]:
        """A value per sample, for the labels and for any shares; empty if there is none."""
        return _figure_data(self.snr_path(space))

    def curves_without_row(self, space: str, rows: Iterable[Key]) -> set[Path]:
        """Curves are written before their row. In a finished space, these show lost rows."""
        found = set((self.folder / "curves" / space).glob("byte*.json"))
        return found - set(map(self.curves_path, rows))

    def table_names(self) -> tuple[str, str]:
        trials, attacks, curves = _TABLES
        return trials, attacks if self.key is RowKey else curves

    def has_events(self) -> bool:
        return any(self.tensorboard_path.rglob("events.*"))


def _figure_data(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
