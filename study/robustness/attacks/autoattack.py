"""The standard AutoAttack: APGD-CE, targeted APGD, targeted FAB and Square."""

import logging
import sys
from itertools import product

import torch
from torch import Tensor, nn

from study.robustness.attacks.threat import Ball
from study.robustness.terms import Norm

_MOST_TARGETS = 9


def autoattack(model: nn.Module, images: Tensor, labels: Tensor, ball: Ball, seed: int) -> Tensor:
    """A candidate per image, shaped like `images`, that has still to be checked as `adversarial`.

    The model needs at least four classes. Images that the L2 Square attack cannot tile get a
    border, which the model never sees.
    """
    height, width = images.shape[2:]
    if ball.norm is Norm.L2 and not _fits_squares_grid(height, width):
        sizes = product(range(height, height + 5), range(width, width + height))
        new_height, new_width = next(size for size in sizes if _fits_squares_grid(*size))
        below, right = new_height - height, new_width - width
        padded = nn.functional.pad(images, (0, right, 0, below))
        cropping = nn.Sequential(nn.ZeroPad2d((0, -right, 0, -below)), model).eval()
        return autoattack(cropping, padded, labels, ball, seed)[:, :, :height, :width]
    # Here, so that a host with nothing but torch can run PGD.
    from pyautoattack import AutoAttack

    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    norm = "L2" if ball.norm is Norm.L2 else "Linf"
    suite = AutoAttack(model, device=images.device, eps=ball.radius, norm=norm, seed=seed)
    with torch.no_grad():
        targets = min(model(images[:1]).shape[1] - 1, _MOST_TARGETS)
    suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = targets
    # The library reseeds torch, and removes a debugger's or coverage tool's trace function.
    trace = sys.gettrace()
    try:
        with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
            results = suite.run_standard_evaluation(images, labels, batch_size=len(images))
    finally:
        sys.settrace(trace)
    candidates: Tensor = results[0]
    return candidates


def _fits_squares_grid(height: int, width: int) -> bool:
    """Square's L2 start tiles the image, and the library raises if the tiles stick out."""
    tile = height // 5
    offset = (height - 5 * tile) // 2
    return tile > 1 and all(offset + side // tile * tile <= side for side in (height, width))
