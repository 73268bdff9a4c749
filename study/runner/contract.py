"""What either study gives to the runner."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Protocol

from study import __version__
from study.engine.contract import Jobs, Payload
from study.records.continuation import unchanged
from study.records.damage import Damage
from study.records.fingerprints import fingerprint
from study.records.migration import Manifest
from study.records.rows import K, R, Result, Status
from study.records.run import Run
from study.records.tensorboard import Board
from study.records.writer import RunWriter
from study.runner.estimate import Outlook, Timing
from study.runner.snapshots import SnapshotFolder
from study.training.precision import Precision

PlanLines = list[tuple[str, str]]
"""Lines of a plan: a name, and a text. One without a text is not shown."""


class Queue(Jobs[Any], Protocol):
    """The work that is left."""

    def record(self, row: Any) -> None: ...

    def outlook(self) -> Outlook: ...


class Study(ABC, Generic[K, R]):
    """A checked plan, and how its work is stored and described."""

    run: Run[K, R]
    manifest: Manifest
    previous: Manifest
    """What study.json held when this was planned; empty for a new run."""
    spaces: Collection[str]
    board: type[Board[K, R]]

    @cached_property
    def damage(self) -> Damage[K]:
        """What the run had lost before this command."""
        return Damage.of(self.run)

    @cached_property
    def snapshots(self) -> SnapshotFolder:
        return SnapshotFolder(self.run.snapshots_path, lambda job: fingerprint(self.identity(job)))

    @property
    def precision(self) -> Precision:
        return Precision(self.manifest.get("precision", Precision.FLOAT32))

    def fix_precision(self, asked: Precision | None) -> None:
        """It holds for the life of the run. One whose study.json names none is in float32."""
        stored = self.previous.get("precision", Precision.FLOAT32) if self.previous else None
        self.manifest["precision"] = unchanged("--precision", asked, stored, Precision.FLOAT32)

    def identity(self, job: Any) -> list[Any]:
        """What decides the job's result, beside all that is fixed for the life of the run."""
        return [__version__, job.columns]

    def open_writer(self) -> RunWriter[K, R]:
        return RunWriter(self.run, self.manifest)

    def merit(self, row: R) -> Any:
        """Sorts first the best of the trainings that ended well."""
        return self.run.merit(row)

    def is_done(self, row: R) -> bool:
        """Whether a stored row counts as progress."""
        return row["status"] != Status.FAILED

    def seconds_taken(self, job: Any, row: R) -> float:
        """By this job, to which an earlier one may have left less to do."""
        return row["seconds"]

    @abstractmethod
    def queue(self) -> Queue: ...

    @abstractmethod
    def payload(self) -> Payload[Any]: ...

    @abstractmethod
    def complete(self, job: Any, results: Sequence[Result]) -> Sequence[Result]:
        """What to store: the results, with all that was known before the job ran."""

    @abstractmethod
    def describe_plan(self, outlook: Outlook) -> PlanLines: ...

    @abstractmethod
    def describe(self, row: R) -> str:
        """Which training this is."""

    @abstractmethod
    def outcome(self, row: R) -> str:
        """A few words on a training that ended well."""

    @abstractmethod
    def timing(self, outlook: Outlook) -> Timing: ...

    @abstractmethod
    def conclude(self, rows: Mapping[K, R]) -> object:
        """Once no work is left: writes the report, and returns it."""


AnyStudy = Study[Any, Any]
