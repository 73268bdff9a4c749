"""What the driver and a worker tell each other. A message about a job carries the job's id."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from study.records.rows import EpochMetrics, Result
from study.training.proof import Card
from study.training.snapshots import Snapshot


class Assignment(NamedTuple):
    """From the driver. All the others are from a worker."""

    id: int
    job: Any
    snapshot: Snapshot | None = None
    may_replay: bool = True


class Ready(NamedTuple):
    card: Card | None = None
    """Its `memory` is what the data leave for trainings."""
    streamed_bytes: int = 0
    """Of the data, what is not on the card."""


class Unusable(NamedTuple):
    """The worker's card cannot train."""

    place: str
    """Names the card to the user."""
    error: str


class Broken(NamedTuple):
    """A CUDA error has ruined the worker's process. A new one may do better."""

    error: str


class Epochs(NamedTuple):
    job: int
    epochs: Sequence[EpochMetrics]


class Saved(NamedTuple):
    job: int
    snapshot: Snapshot


class Returned(NamedTuple):
    """The job has stopped after a snapshot, as the driver asked, to go on on an idle card."""

    job: int


class Finished(NamedTuple):
    job: int
    epochs: Sequence[EpochMetrics]
    results: Sequence[Result]


class Crashed(NamedTuple):
    job: int
    error: str
    out_of_memory: bool = False
    kind: str = ""
    """The error's type and place. Its text may differ from job to job, by a shape for instance."""


Message = Ready | Unusable | Broken | Epochs | Saved | Returned | Finished | Crashed
