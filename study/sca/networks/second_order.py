"""The fitted models of the classical attacks on a masked device, as torch modules.

They read a trace and nothing else, so no mask can reach an attack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from study.sca.networks.xor import XorHead

_JOINT_TRACES = 4
"""All 65,536 pairs of values of this many traces stay in the cache."""
_DOUBT = 1e-3
"""The chance that a trace is not as modelled. One spike could otherwise rule the key out."""
_LEAST_LOGIT = -30.0
"""Below the largest. Smaller ones underflow, which is ten times as slow."""
_MOST_MEAN_SQUARE = 10
_MOST_DEVIATIONS = 3.5


def relative_chances(logits: Tensor) -> Tensor:
    """Each row's largest is 1. It overwrites `logits`."""
    return logits.sub_(logits.detach().amax(dim=1, keepdim=True)).clamp_(min=_LEAST_LOGIT).exp_()


def is_plausible(inputs: Tensor) -> Tensor:
    """Per standardised trace, whether it is no garbage. Products would magnify that."""
    return inputs.square().mean(dim=1) < _MOST_MEAN_SQUARE


def clipped_product(inputs: Tensor, filters: Tensor) -> Tensor:
    return (inputs @ filters.T).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).prod(dim=1)


def signed_bits(values: int) -> Tensor:
    """Each value's bits as ±½, shaped (values, bits).

    >>> signed_bits(4)[2].tolist()
    [-0.5, 0.5]
    """
    return (torch.arange(values)[:, None] >> torch.arange((values - 1).bit_length()) & 1) - 0.5


def xor_table(values: int) -> Tensor:
    return torch.arange(values)[:, None] ^ torch.arange(values)


class SharePair(nn.Module):
    """A mask m and the masked value s = m ⊕ y, each leaking linearly in its bits φ.

        log p(trace | y) = log Σ_m exp(φ(m)·u + φ(s)·v + bias[0, m] + bias[1, s] + φ(m)·C·φ(s))

    u and v are the halves of `weight @ trace`. Only shares that leak in the same samples have the
    `overlap` C. Without it the sum is a convolution, and 20 times faster.
    """

    bits: Tensor
    partners: Tensor

    def __init__(self, samples: int, values: int, overlaps: bool) -> None:
        super().__init__()
        self.register_buffer("bits", signed_bits(values), persistent=False)
        self.register_buffer("partners", xor_table(values), persistent=False)
        width = self.bits.shape[1]
        self.weight = nn.Parameter(torch.zeros(2, width, samples))
        self.bias = nn.Parameter(torch.zeros(2, values))
        self.overlap = nn.Parameter(torch.zeros(width, width)) if overlaps else None
        self.head = XorHead(values)

    def forward(self, inputs: Tensor) -> Tensor:
        masks, masked = self._logits(inputs)
        if self.overlap is None:
            return torch.as_tensor(self.head(masks, masked))
        both = self._overlaps()
        parts = zip(masks.split(_JOINT_TRACES), masked.split(_JOINT_TRACES), strict=True)
        partners, sums = self.partners.view(1, -1), []
        for first, second in parts:
            logits = second.gather(1, partners.expand(len(second), -1)).view(-1, *both.shape)
            logits = logits.add_(first[:, None]).add_(both)
            sums.append(relative_chances(logits.flatten(1)).view_as(logits).sum(dim=2))
        return torch.cat(sums).log().log_softmax(dim=1)

    def mask_logits(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Of p(m | trace, y), shaped (batch, values)."""
        masks, masked = self._logits(inputs)
        logits: Tensor = masks + masked.gather(1, self.partners[labels])
        return logits if self.overlap is None else logits + self._overlaps()[labels]

    def _logits(self, inputs: Tensor) -> Tensor:
        logits: Tensor = inputs @ self.weight.mT @ self.bits.T + self.bias[:, None]
        return logits

    def _overlaps(self) -> Tensor:
        """Indexed by y and m."""
        assert self.overlap is not None
        return (self.bits @ self.overlap @ self.bits.T).gather(1, self.partners).T


class SharePairs(nn.Module):
    """The summed log-likelihoods of a value that is masked once or in several ways."""

    log_prior: Tensor

    def __init__(self, pairs: Sequence[SharePair], log_prior: Tensor) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(pairs)
        self.register_buffer("log_prior", log_prior)

    def forward(self, inputs: Tensor) -> Tensor:
        chances = sum((pair(inputs) for pair in self.pairs), torch.zeros(1)).softmax(dim=1)
        ratios = (chances * len(self.log_prior) + _DOUBT).log()
        return ratios.mul(is_plausible(inputs)[:, None]).add(self.log_prior)


class ProductNetwork(nn.Module):
    """Logits that are linear in the product of two filters' outputs, on centred traces."""

    filters: Tensor

    def __init__(self, samples: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(2, samples))
        self.weight = nn.Parameter(torch.zeros(classes))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, inputs: Tensor) -> Tensor:
        product = clipped_product(inputs, self.filters) * is_plausible(inputs)
        return torch.addcmul(self.bias, product[:, None], self.weight)
