"""Labelled traces, as a worker holds them."""

import threading
from dataclasses import dataclass, field

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers
from study.sca.metrics.evaluation import EvaluationSet
from study.training.examples import BlockArray, Scaler
from study.training.turns import aside

_FITTING = threading.Lock()
"""So that trainings which start together fit their scaler once."""


@dataclass(frozen=True)
class Dataset:
    """Labelled traces for one target. Profiling sets are the first rows of `profiling`."""

    profiling: BlockArray
    profiling_labels: Bytes
    classes: int
    attack_inputs: BlockArray
    attack: EvaluationSet
    second_device: bool = False
    """The attack traces have another gain and offset, and are scaled by their selection sets."""
    profiling_inputs: Numbers | None = None
    """The `input_numbers` of the profiling traces. None if no input repeats."""
    _scalers: dict[tuple[BlockArray, int], Scaler] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def samples(self) -> int:
        return self.profiling.row_shape[0]

    def scaler(self, size: int) -> Scaler:
        """The standardisation that is fitted to the first `size` profiling traces."""
        return self._fitted(self.profiling, size)

    def attack_scaler(self, size: int) -> Scaler:
        if self.second_device:
            return self._fitted(self.attack_inputs, self.attack.sets.selection_rows.stop)
        return self.scaler(size)

    def _fitted(self, traces: BlockArray, count: int) -> Scaler:
        with aside(), _FITTING:
            if (traces, count) not in self._scalers:
                self._scalers[traces, count] = Scaler.fit(traces, count)
        return self._scalers[traces, count]
