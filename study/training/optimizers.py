"""Adam and RMSprop with Keras's constants, which the paper used: torch's are 1e-8 and 0.99."""

import math
import warnings
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from study.compiled import kernel

_EPSILON = 1e-7
_RHO = 0.9
_BETAS = (0.9, 0.999)


class Optimizer(StrEnum):
    ADAM = "adam"
    RMSPROP = "rmsprop"


class Stepper(Protocol):
    def zero_grad(self) -> None: ...

    def step(self) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


def make_optimizer(kind: Optimizer, parameters: Sequence[Tensor], rate: float) -> Stepper:
    if all(map(_fits_the_kernel, parameters)):
        return _OnePassOptimizer(kind, parameters, rate)
    return PlainOptimizer(kind, parameters, rate)


class PlainOptimizer:
    """torch's own. On a card its step count is there too, as a CUDA graph needs."""

    def __init__(self, kind: Optimizer, parameters: Sequence[Tensor], rate: float) -> None:
        if capturable := parameters[0].is_cuda:
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
        self._torch = (
            torch.optim.Adam(parameters, rate, _BETAS, _EPSILON, fused=True, capturable=capturable)
            if kind is Optimizer.ADAM
            else torch.optim.RMSprop(parameters, rate, _RHO, _EPSILON, capturable=capturable)
        )

    def zero_grad(self) -> None:
        self._torch.zero_grad()

    def step(self) -> None:
        self._torch.step()

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._torch.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._torch.load_state_dict(self._torch.state_dict() | state)
        # The fused kernel walks a parameter and its moments in one order, that of their memory.
        for parameter, moments in self._torch.state.items():
            for name in moments.keys() - {"step"}:
                moments[name] = torch.empty_like(parameter).copy_(moments[name])


class _OnePassOptimizer:
    """torch's arithmetic, in one pass over memory. Its RMSprop takes five on a CPU."""

    def __init__(self, kind: Optimizer, parameters: Sequence[Tensor], rate: float) -> None:
        self._kind, self._parameters, self._rate = kind, parameters, rate
        self._weights = [_in_memory_order(each) for each in parameters]
        self._squares = [np.zeros_like(each) for each in self._weights]
        self._means = [
            np.zeros_like(each[: None if kind is Optimizer.ADAM else 0]) for each in self._weights
        ]
        self._steps = [0] * len(parameters)

    def state_dict(self) -> dict[str, Any]:
        return {"squares": self._squares, "means": self._means, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._squares, self._means, self._steps = state["squares"], state["means"], state["steps"]

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        for index, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            # Autograd lays a gradient out as its parameter.
            arrays = self._weights[index], _in_memory_order(parameter.grad), self._squares[index]
            if self._kind is Optimizer.RMSPROP:
                _rmsprop(*arrays, self._rate)
            else:
                self._steps[index] += 1
                first, second = (1 - beta ** self._steps[index] for beta in _BETAS)
                _adam(*arrays, self._means[index], self._rate / first, 1 / math.sqrt(second))


def _fits_the_kernel(parameter: Tensor) -> bool:
    is_dense = parameter.is_contiguous() or parameter.is_contiguous(
        memory_format=torch.channels_last
    )
    return parameter.is_cpu and parameter.dtype == torch.float32 and is_dense


def _in_memory_order(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.detach().numpy().ravel("K")


@kernel
def _rmsprop(weights: Any, gradient: Any, squares: Any, rate: float) -> None:
    single = np.float32
    for index in range(len(weights)):
        slope = gradient[index]
        square = squares[index] = single(_RHO) * squares[index] + single(1 - _RHO) * slope * slope
        weights[index] -= single(rate) * slope / (np.sqrt(square) + single(_EPSILON))


@kernel
def _adam(weights: Any, gradient: Any, squares: Any, means: Any, rate: float, boost: float) -> None:
    """`rate` and `boost` hold the bias corrections of the means and of the squares' root."""
    single, (first, second) = np.float32, _BETAS
    for index in range(len(weights)):
        slope = gradient[index]
        mean = means[index] = means[index] + single(1 - first) * (slope - means[index])
        square = squares[index] = (
            single(second) * squares[index] + single(1 - second) * slope * slope
        )
        weights[index] -= single(rate) * mean / (np.sqrt(square) * single(boost) + single(_EPSILON))
