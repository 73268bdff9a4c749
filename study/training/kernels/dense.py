"""A dense layer whose large products go through oneDNN on AMD processors.

torch sends them to MKL, which runs at half the speed there. On Intel's, MKL is the faster.
"""

from collections.abc import Callable
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, nn

USES_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.mkl.is_available()
    and get_host_cpu_name().startswith("znver")
)
_SMALLEST_PRODUCT = 2_000_000
"""Below this many multiplications, the call costs more than it saves."""


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_large = input.ndim == 2 and len(input) * self.weight.numel() >= _SMALLEST_PRODUCT
        if USES_ONEDNN and input.is_cpu and input.dtype == torch.float32 and is_large:
            linear: Callable[..., Tensor] = _OneDnnLinear.apply
            return linear(input, self.weight, self.bias)
        return super().forward(input)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (gradient,), (inputs, weight) = gradients, ctx.saved_tensors
        by_inputs = _times_transposed(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return by_inputs, _times_transposed(gradient.T, inputs.T), gradient.sum(dim=0)


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return product
