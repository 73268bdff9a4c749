"""A target whose labels come from the user's own function."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from study.errors import InputError
from study.sca.aes import Bytes
from study.sca.leakage import CUSTOM_LEAKAGE, Fields, Target

Labeller = Callable[..., Any]

_PROBED_TRACES = 4096


class CustomTarget(Target):
    """`function(fields, byte, guess)` gives each trace's label if its key byte were `guess`.

    The true key byte is `function.key_byte(fields, byte)` or, without that, `key[:, byte]`.
    """

    leakage = CUSTOM_LEAKAGE
    probed_hypotheses: Bytes

    def __init__(self, function: Labeller, byte: int, classes: int, text: Sequence[Any]) -> None:
        """`text` is the field and the position of the byte that the key byte meets."""
        self._function, self.byte, self.classes = function, byte, classes
        self.text_field, self.text_position = text

    @classmethod
    def probed(cls, function: Labeller, byte: int, groups: Sequence[Fields]) -> Self:
        """Finds its classes and its text. `groups` holds all traces' fields, the attacked last."""
        target = cls(function, byte, 256, ("", 0))
        probed = {name: values[-_PROBED_TRACES:] for name, values in groups[-1].items()}
        hypotheses = target.probed_hypotheses = target.hypotheses(probed)
        labels = [hypotheses, *map(target.true_labels, groups)]
        target.classes = max(int(each.max()) for each in labels) + 1
        if twins := (hypotheses[:, 1:] == hypotheses[:, :1]).all(axis=0).sum():
            raise InputError(
                f"--labels gives {twins} wrong guesses the same labels as the key, which could then"
                " never come first. Labels must depend on all eight bits of the guess: take the"
                " output of an S-box, or of two if they have four bits."
            )
        target.text_field, target.text_position = target._find_text(probed)
        return target

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return self.probed(self._function, byte, groups)

    def key_bytes(self, fields: Fields) -> Bytes:
        pick = getattr(self._function, "key_byte", lambda fields, byte: fields["key"][:, byte])
        return self._call(pick, fields)

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        return self._call(self._function, fields, key_bytes)

    def hypotheses_around(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        hypotheses = super().hypotheses_around(fields, key_bytes)
        # The ranking kernel does not check its indices.
        if hypotheses.max() >= self.classes:
            raise InputError(
                f"--labels gives a label beyond the {self.classes} classes that the study found."
            )
        return hypotheses

    def _find_text(self, fields: Fields) -> tuple[str, int]:
        """A text byte that the labels depend on, at the key byte's position if possible."""
        texts = [name for name in ("plaintext", "ciphertext") if name in fields]
        places = [(name, position) for name in texts for position in range(fields[name].shape[1])]
        for name, position in sorted(places, key=lambda place: place[1] != self.byte):
            changed = fields[name].copy()
            changed[:, position] = np.roll(changed[:, position], 1)
            if (self.true_labels({**fields, name: changed}) != self.probed_hypotheses[:, 0]).any():
                return name, position
        raise InputError("--labels must depend on a plaintext or ciphertext byte that varies.")

    def _call(self, function: Labeller, fields: Fields, *guess: Bytes) -> Bytes:
        try:
            values = np.asarray(function(fields, self.byte, *guess))
        except Exception as error:
            raise InputError(
                f"--labels raised {error!r}. It is called as function(fields, byte, guess), and "
                f"fields holds: {', '.join(fields)}."
            ) from error
        shape = (len(next(iter(fields.values()))),)
        is_whole = values.dtype.kind in "iub"
        if values.shape != shape or not is_whole or values.min() < 0 or values.max() > 255:
            raise InputError(
                f"--labels must return whole numbers from 0 to 255 shaped {shape}, and returned "
                f"{values.dtype} shaped {values.shape}, or values outside that range."
            )
        return values.astype(np.uint8)
