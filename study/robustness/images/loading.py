"""Opens what --data names, and takes the images that a space uses."""

import hashlib
import math
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from study.errors import InputError, reading, unknown_name
from study.options import InMemory
from study.robustness.images.official import PUBLIC_IMAGES, fetch_images, read_archive, read_folder
from study.robustness.images.own import read_arrays, read_npz
from study.robustness.images.source import Images, ImageSource

_MOST_CLASSES = 1000
_MOST_REPEATED = 0.01
"""Public sets hold a few duplicates. More than this share would flatter the test error."""


def open_images(data: Path | InMemory) -> ImageSource:
    """Opens arrays, a .npz, a folder or archive of official files, or a public set by its name."""
    if isinstance(data, InMemory):
        with reading("data"):
            return read_arrays(data.arrays)
    if not data.exists():
        if str(data) in PUBLIC_IMAGES:
            return fetch_images(str(data))
        if data.suffix or len(data.parts) > 1:
            raise InputError(f"{data}: no such file or folder.")
        unknown = unknown_name("data set", data.name, PUBLIC_IMAGES)
        raise InputError(f"{data} is no file or folder, and an {unknown}")
    with reading(str(data)):
        if data.is_dir():
            return read_folder(data)
        if zipfile.is_zipfile(data):
            return read_npz(data)
        if tarfile.is_tarfile(data):
            return read_archive(data)
        raise InputError(
            "it is no whole .npz or CIFAR-10 archive. For MNIST, name the folder; save your own"
            " arrays with numpy.savez(path, images=..., labels=...)."
        )


@dataclass(frozen=True)
class ImageSplit:
    """The images that a space uses. Labels count from 0, in the order of the file's own numbers."""

    train: Images
    test: Images
    class_names: tuple[int, ...]

    @classmethod
    def of(cls, train: Images, test: Images) -> "ImageSplit":
        """Refuses a split that would mislead: one of a sorted file, or with repeated images.

        If the n test images show k of the C classes, which hold a share s of the training images,
        shuffling does that with a chance of at most (C choose k) × sⁿ. Under 10⁻⁶ it is refused.
        """
        names = np.unique(train.labels)
        if not 1 < len(names) <= _MOST_CLASSES:
            raise InputError(
                f"the first {len(train):,} training images have {len(names):,} label(s), and a"
                f" study needs 2 to {_MOST_CLASSES:,}. If the file is sorted by label, shuffle it."
            )
        tested = np.unique(test.labels)
        share = np.isin(train.labels, tested).mean()
        # A bound on the chance that shuffled test images show so few of the classes.
        ways = math.comb(len(names), min(len(tested), len(names)))
        is_lopsided = share > 0 and math.log(ways) + len(test) * math.log(share) < math.log(1e-6)
        if len(np.setdiff1d(tested, names)) or is_lopsided:
            raise InputError(
                f"the {len(train):,} training images have the labels {_some(names.tolist())}, and"
                f" the {len(test):,} test images {_some(tested.tolist())}. If the file is sorted by"
                " label, shuffle it; else take more images."
            )
        seen = {image.tobytes() for image in train.pixels}
        repeated = sum(image.tobytes() in seen for image in test.pixels)
        if repeated > _MOST_REPEATED * len(test):
            raise InputError(f"{repeated:,} test images repeat training images. Remove them.")
        train, test = (Images(s.pixels, np.searchsorted(names, s.labels)) for s in (train, test))
        return cls(train, test, tuple(names.tolist()))

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for part in (self.train, self.test):
            digest.update(part.pixels.tobytes() + part.labels.tobytes())
        return digest.hexdigest()[:16]


def _some(labels: list[int]) -> str:
    return ", ".join(map(str, labels[:12])) + (" and more" if len(labels) > 12 else "")
