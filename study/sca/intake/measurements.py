"""Traces split for a study, and labelled."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers, are_few, input_numbers, is_first
from study.sca.leakage import CUSTOM_LEAKAGE, GUESSES, Target, is_linear
from study.sca.metrics.attack_sets import AttackSets
from study.sca.rows import Control
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceGroup

_SHARED_KEY_RATE = 0.02
"""Random keys agree in a byte once in 256 times."""
_LINEAR_FROM = 3
_PROBED_TRACES = 2048


@dataclass(frozen=True)
class Measurements:
    """The traces that a study uses, and no others."""

    profiling: TraceGroup
    attack: TraceGroup
    sets: AttackSets

    def __post_init__(self) -> None:
        # An attacker has no masks.
        known = {name: values for name, values in self.attack.fields.items() if name != "masks"}
        object.__setattr__(self, "attack", replace(self.attack, fields=known))

    def preprocessed(self, preprocessing: Preprocessing) -> "Measurements":
        profiling, attack = map(preprocessing.apply, (self.profiling, self.attack))
        return Measurements(profiling, attack, self.sets)

    def attack_key_byte(self, target: Target) -> int | None:
        """The key byte of the attack traces, or None if it varies."""
        values = np.unique(target.key_bytes(self.attack.fields))
        return int(values[0]) if len(values) == 1 else None

    def labelled(self, target: Target) -> "Labelled":
        profiling, attack = self.profiling.fields, self.attack.fields
        profiling_keys, attack_keys = target.key_bytes(profiling), target.key_bytes(attack)
        inputs = input_numbers([profiling])
        hypotheses, keyed = target.hypotheses(attack), target.keyed_bytes(attack)
        return Labelled(
            target.classes,
            target.labels(profiling, profiling_keys),
            hypotheses,
            keyed,
            profiling_keys,
            np.bincount(attack_keys, minlength=target.guesses) / len(attack_keys),
            None if is_first(inputs).all() else inputs,
            is_linear(target.leakage)
            or (target.leakage == CUSTOM_LEAKAGE and _is_nearly_linear(hypotheses, keyed)),
        )


@dataclass(frozen=True)
class Labelled:
    classes: int
    profiling_labels: Bytes
    hypotheses: Bytes
    """The attack traces' labels under each guess, shaped (traces, guesses). Guess 0 is right."""
    keyed_bytes: Bytes
    """Each attack trace's S-box input."""
    profiling_keys: Bytes
    """Each profiling trace's key byte."""
    attack_key_shares: NDArray[np.float64]
    """Per value of the key byte, the share of attack traces that have it."""
    profiling_inputs: Numbers | None
    """The `input_numbers` of the profiling traces. None if no input repeats."""
    is_nearly_linear: bool
    _controls: dict[int, Control] = field(default_factory=dict, init=False, repr=False)

    @property
    def guesses(self) -> int:
        return int(self.hypotheses.shape[1])

    def shares_key(self, size: int) -> bool:
        """Whether over 2% of all pairs of a profiling and an attack trace share the key byte.

        With other than 256 guesses it is as many times chance, but at most halfway from that to 1.
        """
        most = min(_SHARED_KEY_RATE * GUESSES / self.guesses, (1 + 1 / self.guesses) / 2)
        return bool(self.attack_key_shares[self.profiling_keys[:size]].mean() > most)

    def needs_control(self, size: int) -> Control:
        """What tells a model of this size that found the key from one that learnt the texts."""
        if size not in self._controls:
            self._controls[size] = self._control_for(size)
        return self._controls[size]

    def _control_for(self, size: int) -> Control:
        if self.shares_key(size):
            return Control.WRONG_KEY
        keys = self.profiling_keys[:size]
        if self.profiling_inputs is not None:
            keys = keys[is_first(self.profiling_inputs[:size])]
        can_learn_text = self.is_nearly_linear or are_few(keys, self.guesses)
        return Control.HELD_OUT if can_learn_text else Control.NO


def _is_nearly_linear(hypotheses: Bytes, keyed_bytes: Bytes) -> bool:
    """Whether wrong guesses give labels like the key's, as they do before an S-box.

    A model's chance slope on the text then favours the same guesses at every input, which the
    lead's null does not allow for. After a good S-box, the mean squared correlation is about 1
    over the number of inputs. The test is for over 3 times that, in the labels or their weights.
    """
    inputs = len(np.unique(keyed_bytes[:_PROBED_TRACES]))
    for labels in (hypotheses[:_PROBED_TRACES], np.bitwise_count(hypotheses[:_PROBED_TRACES])):
        centred = labels - labels.mean(axis=0)
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
        if np.mean((centred[:, 0] @ centred[:, 1:]) ** 2) > _LINEAR_FROM / inputs:
            return True
    return False
