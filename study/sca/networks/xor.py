"""From what is known of two shares to what is known of their XOR."""

import torch
from torch import Tensor, nn

_FLOOR = 1e-7
"""Below this, a probability is float32's rounding."""


class XorHead(nn.Module):
    """The distribution of y = a ⊕ b for independent shares: p(y) = Σ_m p_a(m) × p_b(m ⊕ y).

    The Walsh–Hadamard transform turns that convolution into a product. `values` is a power of two.
    It takes two sets of logits shaped (batch, values), and gives log-probabilities.

    >>> a, b = (100 * torch.eye(4)[[each]] for each in (1, 3))
    >>> int(XorHead(4)(a, b).argmax())
    2
    """

    walsh: Tensor

    def __init__(self, values: int) -> None:
        super().__init__()
        walsh = torch.ones(1, 1)
        while len(walsh) < values:
            walsh = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), walsh)
        self.register_buffer("walsh", walsh, persistent=False)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        spectrum = (first.softmax(dim=1) @ self.walsh) * (second.softmax(dim=1) @ self.walsh)
        return ((spectrum @ self.walsh / len(self.walsh)).clamp(min=0) + _FLOOR).log()
