"""A target whose labels come from the user's own function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from study.errors import InputError
from study.sca.aes import Bytes
from study.sca.leakage import CUSTOM_LEAKAGE, Fields, Target

_PROBED_TRACES = 4096


class CustomTarget(Target):
    """`function(fields, byte, guess)` gives each trace's label if its key byte were `guess`.

    The true key byte is `function.key_byte(fields, byte)` or, without that, `key[:, byte]`.
    """

    leakage = CUSTOM_LEAKAGE

    def __init__(self, function: Callable[..., Any], byte: int, groups: Sequence[Fields]) -> None:
        """`groups` holds the fields of all traces. The attack traces are the last."""
        self._function, self.byte = function, byte
        probed = {name: values[-_PROBED_TRACES:] for name, values in groups[-1].items()}
        self.probed_hypotheses = self.hypotheses(probed)
        labels = [self.probed_hypotheses, *map(self.true_labels, groups)]
        self.classes = max(int(each.max()) for each in labels) + 1
        twins = (self.probed_hypotheses[:, 1:] == self.probed_hypotheses[:, :1]).all(axis=0).sum()
        if twins:
            raise InputError(
                f"--labels gives {twins} wrong guesses the same labels as the key, which could then"
                " never come first. Labels must depend on all eight bits of the guess: take the"
                " output of an S-box, or of two if they have four bits."
            )
        self.text_field, self.text_position = self._find_text(probed)

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return CustomTarget(self._function, byte, groups)

    def key_bytes(self, fields: Fields) -> Bytes:
        pick = getattr(self._function, "key_byte", lambda fields, byte: fields["key"][:, byte])
        return self._call(pick, fields)

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        return self._call(self._function, fields, key_bytes)

    def hypotheses_around(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        hypotheses = super().hypotheses_around(fields, key_bytes)
        # The ranking kernel does not check its indices.
        if hypotheses.max() >= getattr(self, "classes", 256):
            raise InputError("--labels gives a label so rare that it was not counted as a class.")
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

    def _call(self, function: Callable[..., Any], fields: Fields, *guess: Bytes) -> Bytes:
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
