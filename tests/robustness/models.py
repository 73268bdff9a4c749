"""Small images and classifiers for tests."""

from functools import cache

import numpy as np
import torch
from torch import nn

from study.robustness.networks import build_network

CLASSES = 4


def blobs(count, seed=0, side=10):
    """Noisy bytes in which the bright quadrant is the label."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=count)
    images = rng.normal(0.3, 0.15, (count, side, side))
    for image, label in zip(images, labels, strict=True):
        half = side // 2
        image[label // 2 * half :][:half, label % 2 * half :][:, :half] += 0.2
    return (255 * images.clip(0, 1)).astype(np.uint8), labels


def tensors(count, seed=1):
    images, labels = blobs(count, seed)
    return torch.tensor(images[:, None]) / 255, torch.tensor(labels)


@cache
def small_cnn():
    torch.manual_seed(0)
    network, (images, labels) = build_network("cnn", 4, (1, 10, 10), CLASSES), tensors(600, 0)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    return network.eval().requires_grad_(False)
