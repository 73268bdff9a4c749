"""Opens traces whose key is unknown, and says what an attack on them gives."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from study.attack.whole_secret import Pair, Recovery
from study.errors import InputError, reading
from study.sca.aes import BLOCK
from study.sca.intake.cleaning import cleaned
from study.sca.intake.loading import open_data
from study.sca.intake.notes import Topic
from study.traces.options import ReadOptions, parse_key
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceGroup, TraceSource


@dataclass(frozen=True)
class UnknownTraces:
    """A file's attack traces, or else all of them, without any key."""

    uncut: TraceGroup
    cutting: Preprocessing
    """The user's window and averaging."""
    notes: list[str]


@dataclass(frozen=True)
class Attacked:
    traces: int
    notes: list[str]
    recoveries: list[Recovery]
    tried: str | None = None
    """What an attack without a run tried. None if a run's models attacked."""


def open_unknown(data: Path, options: ReadOptions) -> UnknownTraces:
    opened = open_data(data, options)
    name, group = opened.uncut.name, opened.uncut.groups[-1]
    keys = group.fields.get("key", np.zeros((0, 1), np.uint8))
    if len(np.unique(keys[keys.any(axis=1)], axis=0)) > 1:
        raise InputError(f"{name} stores several keys. An attack needs traces of one.")
    group = replace(group, fields={k: values for k, values in group.fields.items() if k != "key"})
    with reading(name):
        content = cleaned(TraceSource(name, opened.preprocessing.apply(group)))
    left_out = [note.text for note in content.notes if note.topic is Topic.LEFT_OUT]
    simulated = ["They are simulated."] if group.is_simulated else []
    kept = content.same_rows_of(TraceSource(name, group)).profiling
    return UnknownTraces(kept, opened.preprocessing, [*simulated, *left_out])


def given_pair(plaintext: str | None, ciphertext: str | None) -> Pair | None:
    """From --plaintext and --ciphertext."""
    if plaintext is None and ciphertext is None:
        return None
    first = plaintext and parse_key("--plaintext", plaintext)
    second = ciphertext and parse_key("--ciphertext", ciphertext)
    if not (first and second and len(first) == len(second) == BLOCK):
        raise InputError(
            "--plaintext and --ciphertext go together, with 32 hexadecimal digits each."
        )
    return np.frombuffer(first, np.uint8), np.frombuffer(second, np.uint8)
