"""Traces split for a study, and labelled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from study.records.rows import Control
from study.sca.aes import Bytes
from study.sca.inputs import Numbers, are_few, input_numbers, is_first
from study.sca.leakage import Target
from study.sca.split import AttackSets
from study.traces.source import TraceGroup, TraceSource

_SHARED_KEY_RATE = 0.02
"""Random keys agree in a byte once in 256 times."""
_MOSTLY = 0.5


@dataclass(frozen=True)
class Measurements:
    """The traces that a study uses, and no others."""

    profiling: TraceGroup
    attack: TraceGroup
    sets: AttackSets

    @classmethod
    def split(
        cls, source: TraceSource, profiling: int, attack_start: int | None, sets: AttackSets
    ) -> "Measurements":
        """`attack_start` is where the attack traces begin in a file that has no group for them."""
        start, attack = attack_start or 0, source.attack or source.profiling
        return cls(
            source.profiling.part(0, profiling), attack.part(start, start + sets.total), sets
        )

    def window(self, start: int, stop: int, average: int) -> "Measurements":
        profiling, attack = (g.window(start, stop, average) for g in (self.profiling, self.attack))
        return Measurements(profiling, attack, self.sets)

    @property
    def nbytes(self) -> int:
        groups = (self.profiling, self.attack)
        return sum(group.count * group.samples * group.dtype.itemsize for group in groups)

    def attack_key_byte(self, target: Target) -> int | None:
        """None if it varies."""
        values = np.unique(target.key_bytes(self.attack.fields))
        return int(values[0]) if len(values) == 1 else None

    def labelled(self, target: Target) -> "Labelled":
        profiling_keys = target.key_bytes(self.profiling.fields)
        attack_keys = target.key_bytes(self.attack.fields)
        inputs = input_numbers([self.profiling.fields])
        return Labelled(
            target.classes,
            target.labels(self.profiling.fields, profiling_keys),
            target.hypotheses(self.attack.fields),
            target.keyed_bytes(self.attack.fields),
            profiling_keys,
            np.bincount(attack_keys, minlength=256) / len(attack_keys),
            None if is_first(inputs).all() else inputs,
        )


@dataclass(frozen=True)
class Labelled:
    classes: int
    profiling_labels: Bytes
    hypotheses: Bytes
    keyed_bytes: Bytes
    profiling_keys: Bytes
    attack_key_shares: NDArray[np.float64]
    """Per value of the key byte, the share of attack traces that have it."""
    profiling_inputs: Numbers | None
    """Given if some repeat."""

    def shares_key(self, size: int) -> bool:
        return self._key_agreement(size) > _SHARED_KEY_RATE

    def needs_control(self, size: int) -> Control:
        """What tells a model of this size that found the key from one that learnt the texts."""
        if self._key_agreement(size) > _MOSTLY:
            return Control.WRONG_KEY
        keys = self.profiling_keys[:size]
        if self.profiling_inputs is not None:
            keys = keys[is_first(self.profiling_inputs[:size])]
        return Control.HELD_OUT if are_few(keys) else Control.NO

    def _key_agreement(self, size: int) -> float:
        return float(self.attack_key_shares[self.profiling_keys[:size]].mean())
