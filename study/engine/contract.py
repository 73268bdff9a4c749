"""What the engine needs from a study. Nothing here is particular to side channels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

import torch
from numpy.typing import NDArray

from study.records.rows import EpochMetrics, Result
from study.training.examples import BlockArray


class Ending(Enum):
    FINISHED = auto()
    INTERRUPTED = auto()
    OUT_OF_TIME = auto()


class Sized(Protocol):
    @property
    def cost(self) -> float:
        """Nominal seconds."""

    @property
    def memory(self) -> int:
        """Bytes on the device, without the data."""


T = TypeVar("T", bound=Sized)

Executor = Callable[[T, torch.device, Callable[[EpochMetrics], None]], Result]


@dataclass(frozen=True)
class Payload(Generic[T]):
    """What every worker needs. The driver reads it, and it crosses to each node once."""

    arrays: Mapping[str, Callable[[], Iterable[NDArray[Any]]]]
    """The large arrays, as functions that yield their blocks of rows."""
    nbytes: int
    make_executor: Callable[[Mapping[str, BlockArray]], Executor[T]]
    """Called once per worker."""
    modules: Sequence[Any] = ()
    """The user's own modules, which workers may be unable to import."""


class Work(Protocol[T]):
    """A study as the engine sees it. All calls come from the driver's main thread."""

    @property
    def finished(self) -> bool: ...

    @property
    def waiting(self) -> int:
        """How many trainings are ready."""

    def take(self, workers: int) -> T | None:
        """The next training, or None until more results are in."""

    def on_epochs(self, training: T, epochs: Sequence[EpochMetrics]) -> None: ...

    def on_result(self, training: T, result: Result) -> None: ...

    def on_failure(self, training: T, error: str) -> None:
        """Called once retries are used up."""

    def on_tick(self, workers: int) -> None:
        """Called several times a second."""
