"""A user's own images and labels: a .npz, or the same arrays in memory."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError
from study.memory import check_fits
from study.robustness.images.source import LARGEST_BYTES, Images, ImageSource

_ROLES = {
    "images": {"x", "images", "image", "imgs", "data"},
    "labels": {"y", "labels", "label", "targets", "target"},
}
_SIDES = {
    "train": {"train", "training"},
    "test": {"test", "testing"},
    "val": {"val", "valid", "validation"},
}
_CHANNELS = (1, 3)
_ROUNDING = 1e-5
_DIMMEST = 0.1
"""If no pixel reaches this share of the range, it is another range, and budgets would mislead."""


def read_npz(path: Path) -> ImageSource:
    with zipfile.ZipFile(path) as archive:
        sizes = [member.file_size for member in archive.infolist()]
    if any(size > LARGEST_BYTES for size in sizes):
        raise InputError(f"an array unpacks to over {LARGEST_BYTES >> 30} GiB, the limit.")
    check_fits(sum(sizes), "its arrays", "Save fewer images.")
    with np.load(path) as arrays:
        return read_arrays(arrays)


def read_arrays(arrays: Mapping[str, NDArray[Any]]) -> ImageSource:
    """Finds the images and labels by their usual names, such as x_train or test_labels."""

    def find(role: str, side: str | None) -> list[str]:
        sides = _SIDES[side] if side else {""}
        usual = {join for r in _ROLES[role] for s in sides for join in (r + s, s + r)}
        return [name for name in arrays if re.sub(r"[^a-z]", "", name.lower()) in usual]

    def read(side: str | None) -> Images:
        images, labels = (find(role, side) for role in _ROLES)
        if len(images) != 1 or len(labels) != 1:
            raise InputError(
                "it needs the arrays x_train, y_train, x_test and y_test, or else images and"
                f" labels. It holds: {', '.join(arrays) or 'nothing'}."
            )
        try:
            pixels, classes = arrays[images[0]], arrays[labels[0]]
        except ValueError as error:
            raise InputError(
                f"it cannot be read ({error}). Arrays of Python objects are never unpickled:"
                " save numbers, as with labels.astype(int)."
            ) from error
        return Images(_pixels(images[0], pixels), _labels(labels[0], classes))

    train = read("train" if find("images", "train") else None)
    held_out = [side for side in ("test", "val") if any(find(role, side) for role in _ROLES)]
    test = read(held_out[0]) if held_out else None
    if test is not None and train.pixels.shape[1:] != test.pixels.shape[1:]:
        raise InputError("its training and test images differ in shape.")
    if test is not None and train.pixels.dtype != test.pixels.dtype:
        raise InputError("one of its sets has pixels from 0 to 255, and the other from 0 to 1.")
    return ImageSource(train, test)


def _pixels(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Images shaped (count, channels, height, width), as bytes or as float32 in [0, 1]."""
    if values.ndim == 3:
        values = values[:, None]
    elif values.ndim == 4 and values.shape[3] in _CHANNELS:
        values = values.transpose(0, 3, 1, 2)
    if values.ndim != 4 or values.shape[1] not in _CHANNELS or not values.size:
        raise InputError(
            f"{name} is shaped {values.shape}. Images need (count, height, width), with 1 or 3"
            " channels before or after the two sides."
        )
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} holds {values.dtype}, not numbers.")
    low, high = float(values.min()), float(values.max())
    if low >= -_ROUNDING and _DIMMEST < high <= 1 + _ROUNDING:
        return np.ascontiguousarray(values, np.float32).clip(0, 1)
    if low >= 0 and 255 * _DIMMEST < high <= 255 and (values == values.astype(np.uint8)).all():
        return np.ascontiguousarray(values, np.uint8)
    raise InputError(
        f"{name} runs from {low:g} to {high:g}. Budgets are measured on pixels from 0 to 1: give"
        " those, or whole numbers from 0 to 255, use the whole range, and do not standardise them."
    )


def _labels(name: str, values: NDArray[Any]) -> NDArray[np.int64]:
    """A class number per image, from whole numbers or one-hot rows."""
    is_numeric = values.dtype.kind in "buif"
    if is_numeric and values.ndim == 2 and values.shape[1] > 1:
        if np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
            return np.asarray(values.argmax(axis=1), np.int64)
    elif is_numeric and values.ndim in (1, 2) and (values == np.trunc(values * 1.0)).all():
        return values.reshape(-1).astype(np.int64)
    raise InputError(f"{name} must hold a whole number per image, or one-hot rows.")
