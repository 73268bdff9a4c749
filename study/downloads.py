"""Public files, downloaded once into one folder and verified at each use."""

import os
import sys
from pathlib import Path

import pooch
import requests

from study.errors import InputError


def data_folder() -> Path:
    return Path(os.environ.get("STUDY_DATA_DIR") or pooch.os_cache("capacity-study"))


def published_file(name: str, address: str, sha256: str | None, by_hand: str = "") -> Path:
    """`by_hand` says what to do with a file fetched by other means, if not just to store it."""
    folder = data_folder()
    if (folder / name).exists():
        return verified(folder / name, sha256)
    pooch.get_logger().setLevel("ERROR")
    print(f"Downloading {name} to {folder}", file=sys.stderr)
    try:
        return Path(pooch.retrieve(address, sha256, name, folder, progressbar=sys.stderr.isatty()))
    except (requests.RequestException, ValueError) as error:
        is_other = type(error) is ValueError
        cause = "came with another SHA-256" if is_other else f"failed ({type(error).__name__})"
        raise InputError(
            f"The download {cause}. Fetch {address} by other means, "
            f"{by_hand or f'and put it at {folder / name}'}. STUDY_DATA_DIR moves that folder."
        ) from error


def verified(path: Path, sha256: str | None) -> Path:
    if sha256 and pooch.file_hash(str(path)) != sha256:
        raise InputError(
            f"{path} is not the published file: its SHA-256 differs. Delete it, and repeat the"
            " command."
        )
    return path
