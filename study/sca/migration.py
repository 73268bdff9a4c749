"""What changed between the formats of a side-channel run. docs/results.md lists it for users."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from study.records.files import to_json, write_atomically
from study.records.manifest import read_manifest
from study.records.migration import Manifest, Migration
from study.records.rows import stored_columns
from study.records.run import Run
from study.sca.rows import ATTACKS, Row, RowKey
from study.sca.verdict import SMALLEST_LEAD


def _manifest_to_2(manifest: Manifest) -> Manifest:
    data, spaces = manifest["data"], manifest["spaces"]
    data = {"from_file": not data["simulated"], "preprocessing": _steps(data), **data}
    data["simulator"] = None if data["from_file"] else _simulator(manifest)
    split = {"by_input": False, "profiling_available": None, **manifest["split"]}

    def without_key_bytes(entry: Mapping[str, Any]) -> dict[str, Any]:
        others = {
            byte: {"window": own["window"], "preprocessing": _steps(data | own)}
            for byte, own in entry["other_bytes"].items()
        }
        return {k: v for k, v in entry.items() if k != "key_byte"} | {"other_bytes": others}

    spaces = {name: without_key_bytes(entry) for name, entry in spaces.items()}
    return manifest | {"data": data, "split": split, "spaces": spaces}


def _files_to_2(run: Run[RowKey, Row]) -> None:
    """Format 1 stored the wrong key's offset, which hints at the key if the text leaks."""
    rows = run.rows(ATTACKS).values()
    if any("key_offset" in row and row["lead"] >= SMALLEST_LEAD for row in rows):
        kept: list[Any] = [{k: v for k, v in row.items() if k != "key_offset"} for row in rows]
        write_atomically(run.table_path(ATTACKS), run.tables(kept)[ATTACKS].to_parquet(index=False))
        lines = (to_json(stored_columns(row)) for row in kept)
        write_atomically(run.journal_path(ATTACKS), b"".join(lines))


MIGRATIONS = {1: Migration(_manifest_to_2, _files_to_2)}


def upgraded_description(description: Mapping[str, Any]) -> Mapping[str, Any]:
    """A saved model's description. Its file is never rewritten, so each reading upgrades it."""
    if "preprocessing" in description:
        return description
    return {**description, "preprocessing": _steps(description)}


def holds_key_bytes(folder: Path) -> bool:
    return any("key_byte" in entry for entry in read_manifest(folder)["spaces"].values())


def _steps(format_1: Mapping[str, Any]) -> list[dict[str, Any]]:
    (start, stop), factor = format_1["window"], format_1["average"]
    window = {"step": "window", "start": start, "stop": stop}
    return [window, {"step": "average", "factor": factor}] if factor > 1 else [window]


def _simulator(manifest: Manifest) -> dict[str, Any]:
    """Format 1 had one setting per device. The figures are written out, since defaults may move."""
    space = next(iter(manifest["spaces"].values()))
    is_hardware = "hardware" in manifest["data"]["name"]
    device, noise = ("hardware", 12.0) if is_hardware else ("masked", 0.3)
    seed = manifest["settings"]["seed"]
    return {"device": device, "byte": space["byte"], "noise": noise, "samples": 16, "seed": seed}
