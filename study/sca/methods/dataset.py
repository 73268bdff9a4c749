"""Labelled traces, as a worker holds them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers, distinct_rows, input_numbers, is_fixed
from study.sca.intake.measurements import Measurements
from study.sca.leakage import AesTarget, Target
from study.sca.metrics.evaluation import EvaluationSet
from study.training.examples import BlockArray, Scaler
from study.training.turns import aside

_FITTING = threading.Lock()
"""So that trainings which start together fit their scaler once."""


@dataclass(frozen=True)
class Unprofiled:
    """The traces that a non-profiled attack pools: `attack_rows`, and then `profiling_rows`."""

    MOST_TRACES: ClassVar[int] = 100_000

    attack_rows: NDArray[np.int32]
    profiling_rows: NDArray[np.int32]
    hypotheses: Callable[[], Bytes]
    """Makes their labels, shaped (traces, guesses). They are too large to send to each worker."""
    inputs: Bytes
    """Each trace's S-box input."""
    choices: int
    """How many targets and preparations the study chose among, on these same traces."""

    @classmethod
    def of(cls, measurements: Measurements, target: Target, choices: int) -> Self:
        """The attack traces and, if they have one key, the profiling traces under that key.

        The fixed text of a fixed-against-random capture is left out.
        """
        attack, profiling = measurements.attack, measurements.profiling
        both = attack.followed_by(profiling).fields
        keys = both["key"] if "key" in both else target.key_bytes(both)[:, None]
        is_pooled = (keys == keys[0]).all(axis=1)
        if not is_pooled[: attack.count].all():
            is_pooled = np.arange(len(keys)) < attack.count
        rows = np.flatnonzero(is_pooled & ~is_fixed(input_numbers([both])))
        rows = (rows if len(rows) else np.arange(attack.count))[: cls.MOST_TRACES]
        fields = {name: values[rows] for name, values in both.items()}
        if isinstance(target, AesTarget):
            text = {target.text_field: fields[target.text_field]}
            hypotheses = partial(target.hypotheses_around, text, target.key_bytes(fields))
        else:
            # A worker may lack the user's function.
            table, places = distinct_rows(target.hypotheses(fields))
            hypotheses = partial(np.take, table, places.astype(np.int32), axis=0)
        own, shared = np.split(rows.astype(np.int32), [np.searchsorted(rows, attack.count)])
        return cls(own, shared - attack.count, hypotheses, target.keyed_bytes(fields), choices)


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
    unprofiled: Unprofiled | None = None
    """What the non-profiled attack needs."""
    siblings: NDArray[np.uint8] | None = None
    """Per profiling trace, the summed Hamming weights of the same value in the other 15 bytes."""
    masks: Bytes | None = None
    """The stored masks of the label, shaped (profiling traces, masks). The attack has none."""
    own_priors: bool = True
    """Whether a network's likelihood is over its own prior, or over the class frequencies."""
    _scalers: dict[tuple[BlockArray, int], Scaler] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def samples(self) -> int:
        return self.profiling.row_shape[0]

    def narrowed(self, columns: NDArray[np.int64]) -> "Dataset":
        """With a copy of only these samples."""
        if len(columns) == self.samples:
            return self
        with aside():
            profiling, attacked = (
                BlockArray([block.take(columns, axis=1) for block in each.blocks])
                for each in (self.profiling, self.attack_inputs)
            )
        return replace(self, profiling=profiling, attack_inputs=attacked)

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
