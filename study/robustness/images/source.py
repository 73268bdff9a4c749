"""Images with their labels, whatever files they came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError

LARGEST_BYTES = 4 << 30
"""The limit on the unpacked size of one array."""


@dataclass(frozen=True)
class Images:
    pixels: NDArray[Any]
    """Shaped (count, channels, height, width): bytes, or float32 in [0, 1]."""
    labels: NDArray[np.int64]

    def __post_init__(self) -> None:
        if len(self.pixels) != len(self.labels):
            raise InputError(f"it has {len(self.pixels):,} images and {len(self.labels):,} labels.")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Images":
        return Images(self.pixels[rows], self.labels[rows])


@dataclass(frozen=True)
class ImageSource:
    """All of a file's images. Without test images, the study takes them from the end of `train`."""

    train: Images
    test: Images | None
