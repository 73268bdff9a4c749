"""A target whose labels come from the user's own function."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from study.errors import InputError
from study.memory import check_fits
from study.sca.aes import BLOCK, Bytes
from study.sca.leakage import CUSTOM_LEAKAGE, GUESSES, Fields, Leakage, Target
from study.sca.met_text import TextReader, text_reader

Labeller = Callable[..., Any]

MOST_GUESSES = 4096
"""The time and memory of every evaluation grow with the guesses."""
MOST_KEY_PARTS = 256

_PROBED_TRACES = 4096


class CustomTarget(Target):
    """`function(fields, byte, guess)` gives each trace's label if its key byte were `guess`.

    The true key byte is `function.key_byte(fields, byte)` or, without that, `key[:, byte]`.
    `function.guesses` is how many values it can have, and `function.key_parts` how many there are.
    """

    leakage = CUSTOM_LEAKAGE
    probed_hypotheses: Bytes

    def __init__(self, function: Labeller, byte: int, classes: int, text: Sequence[Any]) -> None:
        """`text` is the field and the position of the byte that the key byte meets."""
        self._function, self.byte, self.classes = function, byte, classes
        self.text_field, self.text_position = text
        self.guesses = _stated(function, "guesses", GUESSES, 2, MOST_GUESSES)
        self.key_parts = _stated(function, "key_parts", BLOCK, 1, MOST_KEY_PARTS)
        self._read_text: TextReader | None = None
        if byte >= self.key_parts and hasattr(function, "key_parts"):
            raise InputError(
                f"--labels has {self.key_parts} key parts, and byte {byte} is none of them. Give a"
                f" --byte from 0 to {self.key_parts - 1}."
            )

    @classmethod
    def probed(cls, function: Labeller, byte: int, groups: Sequence[Fields]) -> Self:
        """Finds its classes and its text. `groups` holds all traces' fields, the attacked last."""
        target = cls(function, byte, 256, ("", 0))
        if "key" in groups[-1] and not hasattr(function, "key_parts"):
            target.key_parts = min(groups[-1]["key"].shape[1], BLOCK)
        if target.guesses > GUESSES:
            nbytes = _count(groups[-1]) * target.guesses
            check_fits(nbytes, "the labels under every guess", "Guess a smaller part of the key.")
        probed = {name: values[-_PROBED_TRACES:] for name, values in groups[-1].items()}
        hypotheses = target.probed_hypotheses = target.hypotheses(probed)
        labels = [hypotheses, *map(target.true_labels, groups)]
        target.classes = max(int(each.max()) for each in labels) + 1
        if twins := (hypotheses[:, 1:] == hypotheses[:, :1]).all(axis=0).sum():
            raise InputError(
                f"--labels gives {twins} wrong guesses the same labels as the key, which could then"
                f" never come first. Labels must tell all {target.guesses} guesses apart: take the"
                " output of an S-box. If the key part has fewer values, say so with an attribute,"
                " such as `function.guesses = 16`."
            )
        target.text_field, target.text_position = target._find_text(probed)
        target._read_text = text_reader(target, probed)
        return target

    def for_byte(self, byte: int, groups: Sequence[Fields]) -> Target:
        return self.probed(self._function, byte, groups)

    def key_bytes(self, fields: Fields) -> Bytes:
        pick = getattr(self._function, "key_byte", lambda fields, byte: fields["key"][:, byte])
        return self._call(pick, "key_byte of --labels", self.guesses, fields)

    def labels(self, fields: Fields, key_bytes: Bytes) -> Bytes:
        return self._call(self._function, "--labels", 256, fields, key_bytes)

    def text_bytes(self, fields: Fields) -> Bytes:
        self._read_text = self._read_text or text_reader(self, fields)
        return self._read_text(fields)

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

    def _call(
        self, function: Labeller, name: str, count: int, fields: Fields, *guess: Bytes
    ) -> Bytes:
        """The function's result, if it is a whole number below `count` for each trace."""
        try:
            values = np.asarray(function(fields, self.byte, *guess))
        except Exception as error:
            raise InputError(
                f"--labels raised {error!r}. It is called as function(fields, byte, guess), and "
                f"fields holds: {', '.join(fields)}."
            ) from error
        shape = (_count(fields),)
        is_whole = values.dtype.kind in "iub"
        if values.shape != shape or not is_whole or values.min() < 0 or values.max() >= count:
            raise InputError(
                f"{name} must return whole numbers from 0 to {count - 1} shaped {shape}, and"
                f" returned {values.dtype} shaped {values.shape}, or values outside that range."
            )
        return values.astype(np.min_scalar_type(count - 1))


def own_targets(function: Labeller, byte: int | None, groups: Sequence[Fields]) -> list[Target]:
    """The user's labels for `byte` or a default, and then for each other part of the key."""
    parts = _stated(function, "key_parts", BLOCK, 1, MOST_KEY_PARTS)
    byte = min(Leakage.HW.default_byte, parts - 1) if byte is None else byte
    first = CustomTarget.probed(function, byte, groups)
    found = {first.probed_hypotheses.tobytes(): first}
    for part in range(first.key_parts):
        with suppress(InputError):
            other = CustomTarget.probed(function, part, groups)
            found.setdefault(other.probed_hypotheses.tobytes(), other)
    return list(found.values())


def _count(fields: Fields) -> int:
    return len(next(iter(fields.values())))


def _stated(function: Labeller, name: str, default: int, least: int, most: int) -> int:
    """An attribute of the function that counts something."""
    value = getattr(function, name, default)
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(
            f"`{name}` of --labels must be a whole number from {least} to {most:,}, and is"
            f" {value!r}."
        )
    return int(value)
