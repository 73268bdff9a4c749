"""Standardises each trace by itself, as Wouters et al. do for traces that are out of step."""

import numpy as np
import torch
from torch import Tensor, nn

from study.training.examples import Scaler

_LEAST_VARIANCE = 1e-12


class TraceScaling(nn.Module):
    """(x − mean(x)) / σ(x) over the samples of a trace x as it was before the scaler.

    A z-score per sample gives a pattern another shape wherever it lies, so this layer undoes it
    first. The network thus takes the same inputs as any other, and can share an ensemble with it.
    Only the scaler's clip remains.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, samples: int, scaler: Scaler | None) -> None:
        super().__init__()
        mean, deviation = np.zeros(samples), np.ones(samples)
        if scaler:
            deviation = np.divide(1, scaler.scale, out=np.zeros(samples), where=scaler.scale > 0)
            # Offset and unit cancel in the end. Without them, float32 is precise enough.
            unit = deviation.max() or 1.0
            mean, deviation = (scaler.mean - scaler.mean.mean(dtype=float)) / unit, deviation / unit
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(deviation, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        traces = torch.addcmul(self.mean, inputs, self.deviation)
        return nn.functional.layer_norm(traces, traces.shape[1:], eps=_LEAST_VARIANCE)
