"""A network that knows the masking scheme, but no mask (scheme-aware: Masure et al.)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from study.sca.networks.second_order import signed_bits
from study.sca.networks.xor import XorHead
from study.training.layers import Branches

SHARES = 2
_BYTE_BITS = 8
_START_NOISE = 0.1


def share_bits(classes: int) -> int:
    """How wide a share is, for labels that are a value or its Hamming weight.

    >>> [share_bits(classes) for classes in (256, 9, 16, 5, 2)]
    [8, 8, 4, 4, 1]
    """
    return classes - 1 if _are_weights(classes) else (classes - 1).bit_length()


def _are_weights(classes: int) -> bool:
    return classes <= _BYTE_BITS + 1 and classes.bit_count() > 1


class ShareNetwork(nn.Module):
    """Each branch turns the trace into a few features f, which are Gaussian given its share s:

        logit(s) = −|f − bits(s) × W|² / 2,  with bits of ±1/2 and W learnt

    The label is the shares' XOR, or that value's Hamming weight.

    While one share's distribution is uniform the other gets no gradient, and 256 free logits start
    at that saddle point. Here each share's first feature starts as its Hamming weight, so the first
    steps already follow the centred product.
    """

    bits: Tensor
    labels: Tensor

    def __init__(self, branches: Sequence[nn.Module], features: int, classes: int) -> None:
        super().__init__()
        width = share_bits(classes)
        values = torch.arange(1 << width)
        bits = signed_bits(len(values))
        labels = (bits > 0).sum(dim=1) if _are_weights(classes) else values
        self.register_buffer("bits", bits, persistent=False)
        self.register_buffer(
            "labels", (labels[:, None] == torch.arange(classes)).float(), persistent=False
        )
        self.branches, self.head = Branches(branches), XorHead(len(values))
        start = _START_NOISE * torch.randn(SHARES, width, features)
        start[..., 0] += 0.5
        # Flat, like a bias: decay and penalties would pull it back to the saddle point.
        self.bit_weights = nn.Parameter(start.flatten())
        self._sums_values = classes != len(values)

    def forward(self, inputs: Tensor) -> Tensor:
        means = self.bits @ self.bit_weights.view(SHARES, self.bits.shape[1], -1)
        logits = [
            torch.addmm(own.square().sum(dim=1), branch(inputs), own.T, beta=-0.5)
            for branch, own in zip(self.branches, means, strict=True)
        ]
        log_probs: Tensor = self.head(*logits)
        return (log_probs.exp() @ self.labels).log() if self._sums_values else log_probs
