"""Adam, AdamW and RMSprop with Keras's constants as in the paper: torch's are 1e-8 and 0.99."""

import math
import warnings
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import repeat
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from study.compiled import kernel
from study.training.schedules import Rates
from study.training.transfers import to_device

WEIGHT_DECAY = 0.004
_EPSILON = 1e-7
_RHO = 0.9
_BETAS = (0.9, 0.999)


class Optimizer(StrEnum):
    ADAM = "adam"
    RMSPROP = "rmsprop"
    ADAMW = "adamw"
    """Adam, after each weight has shrunk by the share rate × decay. Biases are free."""


class Stepper(Protocol):
    def follow(self, rates: Rates) -> None:
        """The next steps take these rates, one each. Every call gives as many as the first."""

    def zero_grad(self) -> None: ...

    def step(self) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> None: ...


def make_optimizer(
    kind: Optimizer, parameters: Sequence[Tensor], rate: float, decay: float = WEIGHT_DECAY
) -> Stepper:
    """Only AdamW has a use for `decay`."""
    if all(map(_fits_the_kernel, parameters)):
        return _OnePassOptimizer(kind, parameters, rate, decay)
    return PlainOptimizer(kind, parameters, rate, decay)


def _decay_of(parameter: Tensor, kind: Optimizer, decay: float) -> float:
    return decay if kind is Optimizer.ADAMW and parameter.ndim > 1 else 0.0


class _RatesOnDevice:
    """In buffers that never move, with an index beside them: a graph replays no Python."""

    def __init__(self, steps: int, device: torch.device) -> None:
        self.current = torch.zeros((), device=device)
        self._rates = torch.zeros(steps, device=device)
        self._position = torch.zeros(1, dtype=torch.int64, device=device)

    def load(self, rates: Rates) -> None:
        self._rates.copy_(to_device(rates.astype(np.float32), self._rates.device))
        self._position.zero_()

    def advance(self) -> None:
        self.current.copy_(self._rates[self._position][0])
        self._position += 1


class PlainOptimizer:
    """torch's own. On a card its step count is there too, as a CUDA graph needs."""

    def __init__(
        self,
        kind: Optimizer,
        parameters: Sequence[Tensor],
        rate: float,
        decay: float = WEIGHT_DECAY,
    ) -> None:
        self._device = parameters[0].device
        self._rates: _RatesOnDevice | None = None
        if capturable := parameters[0].is_cuda:
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
        by_decay: dict[float, list[Tensor]] = {}
        for parameter in parameters:
            by_decay.setdefault(_decay_of(parameter, kind, decay), []).append(parameter)
        groups = [{"params": own, "weight_decay": each} for each, own in by_decay.items()]
        adam = torch.optim.AdamW if kind is Optimizer.ADAMW else torch.optim.Adam
        self._torch = (
            torch.optim.RMSprop(groups, rate, _RHO, _EPSILON, capturable=capturable)
            if kind is Optimizer.RMSPROP
            else adam(groups, rate, _BETAS, _EPSILON, fused=True, capturable=capturable)
        )

    def follow(self, rates: Rates) -> None:
        self._rates = self._rates or _RatesOnDevice(len(rates), self._device)
        self._rates.load(rates)
        for group in self._torch.param_groups:
            group["lr"] = self._rates.current

    def zero_grad(self) -> None:
        self._torch.zero_grad()

    def step(self) -> None:
        if self._rates:
            self._rates.advance()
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

    def __init__(
        self, kind: Optimizer, parameters: Sequence[Tensor], rate: float, decay: float
    ) -> None:
        self._kind, self._parameters = kind, parameters
        self._rates: Iterator[float] = repeat(rate)
        self._decays = [_decay_of(each, kind, decay) for each in parameters]
        self._weights = [_in_memory_order(each) for each in parameters]
        self._squares = [np.zeros_like(each) for each in self._weights]
        self._means = [
            np.zeros_like(each[: 0 if kind is Optimizer.RMSPROP else None])
            for each in self._weights
        ]
        self._steps = [0] * len(parameters)

    def state_dict(self) -> dict[str, Any]:
        return {"squares": self._squares, "means": self._means, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._squares, self._means, self._steps = state["squares"], state["means"], state["steps"]

    def follow(self, rates: Rates) -> None:
        self._rates = iter(rates.tolist())

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        rate = next(self._rates)
        for index, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            # Autograd lays a gradient out as its parameter.
            arrays = self._weights[index], _in_memory_order(parameter.grad), self._squares[index]
            if self._kind is Optimizer.RMSPROP:
                _rmsprop(*arrays, rate)
            else:
                self._steps[index] += 1
                first, second = (1 - beta ** self._steps[index] for beta in _BETAS)
                if self._decays[index]:
                    self._weights[index] *= 1 - rate * self._decays[index]
                _adam(*arrays, self._means[index], rate / first, 1 / math.sqrt(second))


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
