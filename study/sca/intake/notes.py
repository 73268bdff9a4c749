"""What a user should know about their traces, short of a refusal."""

from enum import Enum, auto
from typing import NamedTuple


class Topic(Enum):
    LEFT_OUT = auto()
    SAMPLES = auto()
    SPLIT = auto()
    KEY = auto()
    ORIGIN = auto()


class Note(NamedTuple):
    topic: Topic
    text: str


DECRYPTION = Note(
    Topic.KEY,
    "The device decrypts: its input is the ciphertext. It begins with the last round, whose key is"
    " the one that leaks first.",
)


COMPUTED_CIPHERTEXT = Note(
    Topic.KEY,
    "The file has no ciphertexts, so they were computed from the key. An attack on the last round"
    " needs the real ones.",
)
