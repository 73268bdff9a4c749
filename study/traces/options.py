"""How a user wants their traces read. Both commands take these options."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.options import InMemory, Options, Panel, as_text

TRACES = Panel("Traces")


def _window(flag: str, value: Any) -> tuple[int, int | None]:
    """
    >>> [_window("--window", each) for each in (":250", "100:", (100, 250), slice(100, None))]
    [(0, 250), (100, None), (100, 250), (100, None)]
    """
    is_span = isinstance(value, slice | range) and value.step in (None, 1)
    ends = (value.start, value.stop) if is_span else value
    if isinstance(ends, list | tuple):
        ends = ":".join("" if end is None else as_text(end) for end in ends)
    if not (found := re.fullmatch(r"([0-9]*):([0-9]*)", str(ends).strip())):
        raise InputError(f"{flag} takes START:STOP in samples, such as 200:300, and got {value!r}.")
    return int(found[1] or 0), int(found[2]) if found[2] else None


def parse_key(flag: str, value: Any) -> bytes:
    """
    >>> parse_key("--key", "0x2B 0x7e:15,16").hex(), parse_key("--key", [0x2B, 0x7E]).hex()
    ('2b7e1516', '2b7e')
    """
    with suppress(TypeError, ValueError):
        if isinstance(value, str):
            value = bytes.fromhex(re.sub(r"0[xX]|[\s:,-]", "", value))
        if key := bytes(list(value)):
            return key
    raise InputError(f"{flag} takes two hexadecimal digits per byte: 32 for AES-128.")


def _roles(flag: str, value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        value = [f"{role}={name}" for role, name in value.items()]
    choices = {}
    for text in map(str, value if isinstance(value, list | tuple) else [value]):
        role, _, name = text.partition("=")
        if not name:
            raise InputError(f"{flag} takes ROLE=NAME, such as traces=power, and got {text!r}.")
        choices[role.strip().lower()] = name.strip()
    return choices


@dataclass(frozen=True)
class ReadOptions(Options):
    attack_data: Path | InMemory | None = TRACES.path("Attack traces from a second device.")
    window: tuple[int, int | None] | None = TRACES.option(
        _window, "START:STOP", "Read only these samples, STOP excluded."
    )
    average: int | None = TRACES.number("Average this many samples into one.", 1)
    key: bytes | None = TRACES.option(parse_key, "HEX", "The master key, for a file that has none.")
    attack_key: bytes | None = TRACES.option(parse_key, "HEX", "That of separate attack traces.")
    field: Mapping[str, str] | None = TRACES.option(
        _roles, "ROLE=NAME", "Which array is the traces, plaintext, ciphertext or key.", list[str]
    )
