"""Writing that survives a kill or a power cut."""

import json
import os
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = None) -> bytes:
    """Strict JSON ending in a newline: NaN and infinities become null."""
    strict = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return (json.dumps(strict, indent=indent) + "\n").encode()
