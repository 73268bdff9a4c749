"""What either study gives to the command that runs it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from rich.console import Console

from study.engine.contract import Payload, Sized
from study.engine.resources import Limits
from study.records.damage import Damage
from study.records.outlook import Outlook
from study.records.rows import EpochMetrics, Result, Row
from study.records.run import Run
from study.records.writer import RunWriter
from study.runner.estimate import Estimate


class Job(Sized, Protocol):
    """One unit of work, which leaves one row."""

    @property
    def key(self) -> Any: ...

    def share_done(self, latest: Mapping[str, Any]) -> float: ...


class Queue(Protocol):
    """The work that is left. `Work` in the engine describes the first three."""

    @property
    def finished(self) -> bool: ...

    @property
    def waiting(self) -> int: ...

    def take(self, workers: int) -> Any: ...

    def record(self, row: Row) -> None: ...

    def outlook(self) -> Outlook: ...


class StudyBoard(Protocol):
    def add_epochs(self, key: Any, epochs: Sequence[EpochMetrics]) -> None: ...

    def add_row(self, row: Row) -> None: ...


class Study(Protocol):
    """A checked plan, and how its work is stored and shown."""

    run: Run[Any]
    previous: Mapping[str, Any]
    """What study.json held when this was planned."""
    spaces: Collection[str]

    @property
    def damage(self) -> Damage[Any]:
        """What the run had lost before this command."""

    def queue(self) -> Queue: ...

    def payload(self) -> Payload[Any]: ...

    def open_writer(self) -> RunWriter[Any]: ...

    def open_board(self, stored: Collection[Row]) -> StudyBoard: ...

    def complete(self, job: Any, result: Result) -> Sequence[Result]:
        """What to store, with all that was known before the job ran. Its own row comes last."""

    def describe(self, row: Row) -> str:
        """Which training this is."""

    def outcome(self, row: Row) -> str:
        """A few words on a training that ended well."""

    def merit(self, row: Row) -> Any:
        """Sorts the better of such trainings first."""

    def print_plan(self, console: Console, outlook: Outlook, last: list[tuple[str, str]]) -> None:
        """Ending with the `last` fields."""

    def estimate(self, outlook: Outlook, limits: Limits) -> Estimate: ...

    def conclude(self, console: Console, writer: RunWriter[Any]) -> None:
        """Once no work is left: the results, the report and what to do next."""
