"""What the engine needs from a study, and how its work ends. Nothing here needs Ray."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray

from study.engine.signals import handling_signals
from study.records.rows import EpochMetrics, Result
from study.training.examples import BlockArray
from study.training.host import Host
from study.training.precision import Precision
from study.training.snapshots import Snapshot


class Ending(Enum):
    FINISHED = auto()
    INTERRUPTED = auto()
    OUT_OF_TIME = auto()
    FAILING = auto()
    """Its first trainings all failed in the same way."""


class Job(Protocol):
    """One unit of work, which leaves its own row and maybe others."""

    @property
    def key(self) -> Any: ...

    @property
    def cost(self) -> float:
        """Nominal seconds."""

    @property
    def memory(self) -> int:
        """Bytes on the device, without the data."""

    @property
    def is_for_cpu(self) -> bool:
        """Whether it has no use for a GPU."""

    def share_done(self, latest: EpochMetrics) -> float: ...


J = TypeVar("J", bound=Job)
J_co = TypeVar("J_co", bound=Job, covariant=True)
Executor = Callable[[J, Host], Sequence[Result]]
"""Carries a job out. The job's own row comes last, after any that derive from it."""


@dataclass(frozen=True)
class Payload(Generic[J]):
    """What every worker needs. The driver reads it, and it crosses to each node once."""

    arrays: Mapping[str, Callable[[], Iterable[NDArray[Any]]]]
    """The large arrays, as functions that yield their blocks of rows."""
    nbytes: int
    make_executor: Callable[[Mapping[str, BlockArray]], Executor[J]]
    """Called once per worker."""
    modules: Sequence[Any] = ()
    """The user's own modules, which workers may be unable to import."""
    precision: Precision = Precision.FLOAT32
    snapshot_seconds: float = math.inf


class Jobs(Protocol[J_co]):
    @property
    def finished(self) -> bool: ...

    @property
    def waiting(self) -> int:
        """How many jobs are ready."""

    def take(self, workers: int) -> J_co | None:
        """The next job, or None until more results are in."""


class Work(Protocol[J]):
    """A study as the engine sees it. All calls come from one thread of the driver."""

    @property
    def queue(self) -> Jobs[J]: ...

    def on_epochs(self, job: J, epochs: Sequence[EpochMetrics]) -> None: ...

    def on_results(self, job: J, results: Sequence[Result]) -> None: ...

    def on_failure(self, job: J, error: str) -> None:
        """Called once retries are used up."""

    def has_failed_before(self, job: J) -> bool:
        """In an earlier command."""

    def on_snapshot(self, job: J, snapshot: Snapshot) -> None: ...

    def snapshot(self, job: J) -> Snapshot | None:
        """The latest, from this command or an earlier one."""

    def on_notice(self, text: str) -> None:
        """Something about the hardware that the user should know at once."""

    def on_tick(self, workers: int) -> None:
        """Called every few seconds at least."""


class Halt(BaseException):
    """Ends the work at once. An Exception would be caught, and blamed on a job."""

    def __init__(self, ending: Ending = Ending.INTERRUPTED) -> None:
        self.ending = ending


@contextmanager
def halting() -> Iterator[None]:
    """An error in the driver, such as a full disk, ends the study."""
    try:
        yield
    except Exception as error:
        raise Halt from error


def until_halted(run: Callable[[], object], on_signal: Callable[[], None]) -> Ending:
    try:
        with handling_signals(lambda *_: on_signal()):
            run()
    except Halt as halt:
        if halt.__cause__:
            raise halt.__cause__ from None
        return halt.ending
    return Ending.FINISHED
