"""A run's folder, and reading from it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.records.journal import read_journal
from study.records.rows import Row, RowKey

FORMAT_VERSION = 1
_SECTIONS = {"settings", "data", "split", "spaces", "versions"}


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def manifest_path(self) -> Path:
        return self.folder / "study.json"

    @property
    def journal_path(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def table_path(self) -> Path:
        return self.folder / "trials.parquet"

    @property
    def tensorboard_path(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def report_path(self) -> Path:
        return self.folder / "report"

    def curves_path(self, key: RowKey) -> Path:
        return self.folder / "curves" / f"{key.file_stem}.json"

    def weights_path(self, key: RowKey) -> Path:
        return self.folder / "models" / f"{key.file_stem}.safetensors"

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def manifest(self) -> dict[str, Any]:
        """The content of study.json."""
        try:
            manifest: dict[str, Any] = json.loads(self.manifest_path.read_bytes())
            is_newer = manifest["format_version"] > FORMAT_VERSION
            if not is_newer and (missing := _SECTIONS - manifest.keys()):
                raise KeyError(*sorted(missing))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.manifest_path} cannot be read as a run's settings ({error!r}). "
                "Restore it from a copy, or name another folder."
            ) from error
        if is_newer:
            raise InputError(
                f"{self.folder} has format version {manifest['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade capacity-study."
            )
        return manifest

    def rows(self) -> dict[RowKey, Row]:
        return read_journal(self.journal_path)

    def curves(self, key: RowKey) -> dict[str, Any]:
        """A training's epoch and GE curves; empty if it has none."""
        path = self.curves_path(key)
        try:
            curves: dict[str, Any] = json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise InputError(f"{path} is damaged. Delete it: only a figure needs it.") from error
        return curves
