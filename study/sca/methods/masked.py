"""What the attacks on a masked value have in common."""

from abc import abstractmethod
from dataclasses import replace

import torch

from study.sca.methods.classical import ClassicalMethod, FittedModel, ProfilingTraces
from study.sca.metrics.information import LogProbs
from study.sca.networks.second_order import is_plausible

_BATCH_SIZE = 256
"""The attribution of shares that overlap keeps a megabyte per trace."""


class MaskedMethod(ClassicalMethod):
    """It reads the few hundred samples around the shares, which it may hold as floats."""

    def model(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        is_kept = torch.cat([is_plausible(inputs) for inputs, _ in traces.batches()])
        return self.fit(replace(traces, rows=traces.rows[is_kept.numpy()]), log_prior)

    @abstractmethod
    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """`model`, from traces without garbage."""

    def batch_size(self, samples: int) -> int:
        return _BATCH_SIZE
