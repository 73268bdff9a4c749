"""Traces split for a study, and labelled."""

from dataclasses import dataclass

import numpy as np

from study.sca.aes import Bytes
from study.sca.leakage import Target
from study.sca.split import AttackSets
from study.traces.source import TraceGroup, TraceSource

_SHARED_KEY_RATE = 0.02
"""Random keys agree in a byte once in 256 times."""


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
        return Labelled(
            target.classes,
            target.labels(self.profiling.fields, profiling_keys),
            target.hypotheses(self.attack.fields),
            target.keyed_bytes(self.attack.fields),
            np.bincount(attack_keys, minlength=256)[profiling_keys] / len(attack_keys),
        )


@dataclass(frozen=True)
class Labelled:
    classes: int
    profiling_labels: Bytes
    hypotheses: Bytes
    keyed_bytes: Bytes
    key_agreement: np.ndarray[tuple[int], np.dtype[np.float64]]
    """Per profiling trace, the share of attack traces that have its key byte."""

    def shares_key(self, size: int) -> bool:
        return bool(self.key_agreement[:size].mean() > _SHARED_KEY_RATE)
