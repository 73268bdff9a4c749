"""How a user wants their file read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from study.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    attack_data: Path | None = None
    window: tuple[int, int | None] | None = None
    average: int | None = None
    key: bytes | None = None
    attack_key: bytes | None = None
    choices: Mapping[str, str] = field(default_factory=dict)
    """Role to array, from --field."""


def parse_window(text: str | None) -> tuple[int, int | None] | None:
    """
    >>> parse_window("100:250"), parse_window(":250"), parse_window("100:")
    ((100, 250), (0, 250), (100, None))
    """
    if text is None:
        return None
    if not (found := re.fullmatch(r"([0-9]*):([0-9]*)", text.strip())):
        raise InputError(
            f"--window takes START:STOP in samples, such as 200:300, and got {text!r}."
        )
    return int(found[1] or 0), int(found[2]) if found[2] else None


def parse_key(option: str, text: str | None) -> bytes | None:
    """
    >>> parse_key("--key", "0x2B 0x7e:15,16").hex()
    '2b7e1516'
    """
    if text is None:
        return None
    digits = re.sub(r"0[xX]|[\s:,-]", "", text)
    if not re.fullmatch(r"([0-9a-fA-F]{2})+", digits):
        raise InputError(f"{option} takes two hexadecimal digits per byte: 32 for AES-128.")
    return bytes.fromhex(digits)


def parse_choices(texts: Sequence[str] | None) -> dict[str, str]:
    choices = {}
    for text in texts or ():
        role, _, name = text.partition("=")
        if not name:
            raise InputError(f"--field takes ROLE=NAME, such as traces=power, and got {text!r}.")
        choices[role.strip().lower()] = name.strip()
    return choices
