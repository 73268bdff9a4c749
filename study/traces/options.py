"""How a user wants their traces read. Both commands take these options."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from study.errors import InputError
from study.options import InMemory, Options, Panel, as_text

TRACES = Panel("Traces")


OpenSpan = tuple[int, int | None]
"""(start, stop) in samples. Without a stop it goes to the end of the trace."""

Band = tuple[float, float]
"""(low, high) in cycles per sample, from 0 to `NYQUIST`."""

NYQUIST = 0.5


class Align(StrEnum):
    AUTO = "auto"
    OFF = "off"
    SHIFT = "shift"
    WARP = "warp"


class Switch(StrEnum):
    AUTO = "auto"
    OFF = "off"
    ON = "on"


def merged(spans: Iterable[OpenSpan]) -> tuple[OpenSpan, ...]:
    """In order, with those that overlap or touch joined.

    >>> merged([(20, 30), (0, 5), (5, 8), (25, None), (40, 50)])
    ((0, 8), (20, None))
    """
    joined: list[OpenSpan] = []
    for start, stop in sorted(spans, key=lambda span: span[0]):
        if not joined or (joined[-1][1] is not None and start > joined[-1][1]):
            joined.append((start, stop))
        elif (end := joined[-1][1]) is not None:
            joined[-1] = (joined[-1][0], None if stop is None else max(end, stop))
    return tuple(joined)


def _spans_as_text(value: Any) -> str:
    if isinstance(value, slice | range) and value.step in (None, 1):
        value = (value.start, value.stop)
    if not isinstance(value, list | tuple):
        return str(value)
    if any(isinstance(each, list | tuple | slice | range) or ":" in str(each) for each in value):
        return ",".join(map(_spans_as_text, value))
    return ":".join("" if end is None else as_text(end) for end in value)


def _windows(flag: str, value: Any) -> tuple[OpenSpan, ...]:
    """
    >>> [_windows("--window", each) for each in (":250", (100, 250), slice(100, None))]
    [((0, 250),), ((100, 250),), ((100, None),)]
    >>> _windows("--window", "520:530, 170:180") == _windows("--window", [(170, 180), "520:530"])
    True
    """
    spans = []
    for text in _spans_as_text(value).split(","):
        if not (found := re.fullmatch(r"([0-9]*):([0-9]*)", text.strip())):
            raise InputError(
                f"{flag} takes START:STOP in samples, such as 200:300 or 170:180,520:530, and got"
                f" {value!r}."
            )
        start, stop = int(found[1] or 0), int(found[2]) if found[2] else None
        if stop is not None and stop <= start:
            raise InputError(f"{flag} {start}:{stop} is empty: STOP must be above START.")
        spans.append((start, stop))
    return merged(spans)


def _band(flag: str, value: Any) -> Switch | Band:
    """
    >>> [_band("--filter", each) for each in ("0.01:0.2", ":0.1", (0.05, None))]
    [(0.01, 0.2), (0.0, 0.1), (0.05, 0.5)]
    """
    text = _spans_as_text(value).strip().lower()
    if text in (Switch.AUTO, Switch.OFF):
        return Switch(text)
    with suppress(ValueError):
        low, high = text.split(":")
        band = float(low or 0), float(high or NYQUIST)
        if 0 <= band[0] < band[1] <= NYQUIST:
            return band
    raise InputError(
        f"{flag} takes auto, off, or the band to keep as LOW:HIGH in cycles per sample, from 0 to"
        f" {NYQUIST}, and got {value!r}. Divide a frequency by the sampling rate."
    )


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
    window: tuple[OpenSpan, ...] | None = TRACES.option(
        _windows, "START:STOP,…", "Read only these samples, STOP excluded."
    )
    average: int | None = TRACES.number("Average this many samples into one.", 1)
    key: bytes | None = TRACES.option(parse_key, "HEX", "The master key, for a file that has none.")
    attack_key: bytes | None = TRACES.option(parse_key, "HEX", "That of separate attack traces.")
    field: Mapping[str, str] | None = TRACES.option(
        _roles, "ROLE=NAME", "Which array is the traces, plaintext, ciphertext or key.", list[str]
    )


@dataclass(frozen=True)
class PreparationOptions(ReadOptions):
    """With the steps that are otherwise decided from the traces. None means auto."""

    align: Align | None = TRACES.choice(
        Align, "shift moves whole traces, warp also removes delays inside them. Default: auto."
    )
    level: Switch | None = TRACES.choice(
        Switch, "Give all traces one offset, gain and polarity. Default: auto."
    )
    filter: Switch | Band | None = TRACES.option(
        _band,
        "auto|off|LOW:HIGH",
        "The band to keep, in cycles per sample. Default: auto, which removes hum and outliers.",
    )
