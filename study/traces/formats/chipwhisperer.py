"""ChipWhisperer projects: a .cwp file that lists segments of .npy files."""

import configparser
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from study.traces.arrays import Arrays, Stacked, StoredArray
from study.traces.formats.numpy_files import read_npy

# knownkey.npy is a pickle, and is never opened.
_ARRAYS = ("traces", "textin", "textout", "keylist")


def is_project(path: Path) -> bool:
    return path.suffix.lower() == ".cwp"


def read_project(path: Path) -> Arrays:
    """Each array of the enabled segments, one segment below the other."""
    project = _read_settings(path)["Trace Management"]
    parts: dict[str, list[tuple[StoredArray, int]]] = defaultdict(list)
    for key in (key for key in project if key.startswith("tracefile")):
        if not project.getboolean(key.replace("tracefile", "enabled"), True):
            continue
        index = path.parent / PureWindowsPath(project[key]).as_posix()
        segment = _read_settings(index)["Trace Config"]
        for name in _ARRAYS:
            file = index.with_name(f"{segment['prefix']}{name}.npy")
            # traces.npy is longer than the capture, and ends in zeros.
            found = read_npy(file).values() if file.exists() or name == "traces" else ()
            parts[name] += [(array, int(segment["numTraces"])) for array in found]
    return {name: Stacked(arrays) for name, arrays in parts.items() if arrays}


def _read_settings(path: Path) -> configparser.ConfigParser:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read_string(path.read_text(encoding="utf-8-sig"))
    return settings
