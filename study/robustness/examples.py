"""Batches of images, as the fit loop takes them."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from study.training.examples import BlockArray, Examples


class ImageExamples(Examples):
    """With `crop`, a square of that side: random and flipped if `augmented`, else the middle."""

    is_random = True

    def __init__(
        self,
        images: BlockArray,
        labels: NDArray[Any],
        device: torch.device,
        crop: int | None,
        augmented: bool = False,
    ) -> None:
        super().__init__(images, labels, device)
        self._crop, self._augmented = crop, augmented

    def prepare(self, values: Tensor) -> Tensor:
        return self._cropped(unit_range(values))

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
