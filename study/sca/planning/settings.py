"""A study's resolved settings."""

from dataclasses import dataclass
from enum import StrEnum


class ProtocolName(StrEnum):
    STANDARD = "standard"
    PAPER = "paper"
    """The paper's score, gate and raw traces, and no promotion."""


class FirstLookMode(StrEnum):
    ON = "on"
    OFF = "off"


class Slips(StrEnum):
    MEND = "mend"
    KEEP = "keep"


class Search(StrEnum):
    RANDOM = "random"
    OPTUNA = "optuna"


@dataclass(frozen=True)
class Settings:
    seed: int
    models: int
    """Per space."""
    epochs: int
    sizes: tuple[int, ...]
    screen_size: int
    repeats: int
    """Seeds per swept training, the screening seed included."""
    remedies: tuple[str, ...]
    protocol: ProtocolName = ProtocolName.STANDARD
    search: Search = Search.RANDOM
    prune: bool = False
    whole_key: bool = False
    """The best configuration goes on to the other key bytes."""
