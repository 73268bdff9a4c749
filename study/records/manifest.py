"""study.json, and finding the run that a path names."""

import json
from pathlib import Path

from study.errors import InputError
from study.records.migration import FORMAT_VERSION, Manifest

MANIFEST = "study.json"
_TABLES = ("trials.parquet", "attacks.parquet", "curves.parquet")
_SECTIONS = {"kind", "settings", "data", "spaces", "versions"}


def run_folder(path: Path) -> Path | None:
    """The run that a path names. Its journal and tables stand for it."""
    is_part = path.name == MANIFEST or path.suffix == ".jsonl" or path.name in _TABLES
    folder = path.parent if is_part and not path.is_dir() else path
    return folder if (folder / MANIFEST).is_file() else None


def read_manifest(folder: Path) -> Manifest:
    """study.json as it is stored, in any format up to today's."""
    try:
        manifest: Manifest = json.loads((folder / MANIFEST).read_bytes())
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
