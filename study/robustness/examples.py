"""Batches of images, as the fit loop takes them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from study.training.examples import Batch, BlockArray, Indices, batch_sizes


class ImageExamples:
    """With `crop`, a square of that side: random and flipped if `augmented`, else the middle."""

    def __init__(
        self,
        images: BlockArray,
        labels: NDArray[Any],
        device: torch.device,
        crop: int | None,
        augmented: bool = False,
    ) -> None:
        self.device = device
        self._images = images.resident(device)
        self._labels = torch.from_numpy(labels.astype(np.int64)).to(device)
        self._crop, self._augmented = crop, augmented

    def batches(self, rows: Indices, batch_size: int) -> Iterator[Batch]:
        for chosen in (
            torch.from_numpy(rows).to(self.device).split(batch_sizes(len(rows), batch_size))
        ):
            yield self._cropped(unit_range(self._images[chosen])), self._labels[chosen]

    def _cropped(self, images: Tensor) -> Tensor:
        if self._crop is None:
            return images
        count, span = len(images), torch.arange(self._crop, device=self.device)
        rows, columns = (
            self._offsets(count, side - self._crop) + span for side in images.shape[2:]
        )
        if self._augmented:
            flipped = torch.rand(count, 1, device=self.device) < 0.5
            columns = torch.where(flipped, columns.flip(1), columns)
        return images.take_along_dim(rows[:, None, :, None], 2).take_along_dim(
            columns[:, None, None, :], 3
        )

    def _offsets(self, count: int, slack: int) -> Tensor:
        if self._augmented:
            return torch.randint(slack + 1, (count, 1), device=self.device)
        return torch.full((count, 1), slack // 2, device=self.device)


def unit_range(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def resized(images: Tensor, side: int | None) -> Tensor:
    if side is None:
        return images
    scaled: Tensor = functional.interpolate(images, (side, side), mode="bilinear", antialias=True)
    return scaled.clamp(0, 1)
