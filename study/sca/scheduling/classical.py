"""The classical attacks and their controls."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from study.records.rows import Status
from study.sca.methods.method import Method
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.rows import NO_MODEL, UNPROFILED, Kind, Row, RowKey
from study.sca.scheduling.jobs import Job, Stage
from study.sca.verdict import SMALLEST_LEAD, possible_control

Wanted = tuple[Experiment, Sequence[Method], Sequence[int]]
"""An experiment, its classical attacks, and their profiling sizes."""


class ClassicalSchedule:
    """Takes rows one by one, and returns the attacks that each makes ready."""

    def __init__(self, wanted: Iterable[Wanted]) -> None:
        self._wanted: Mapping[tuple[str, int], Wanted] = {each[0].name: each for each in wanted}
        self._rows: dict[RowKey, Row] = {}
        self._requested: set[RowKey] = set()

    @classmethod
    def of_first_look(cls, plan: Plan) -> "ClassicalSchedule":
        return ClassicalSchedule((e, e.methods, plan.settings.sizes[-1:]) for e in plan.found)

    def resume(self, rows: Iterable[Row], redo: Collection[RowKey] = ()) -> list[Job]:
        """`redo` names the rows whose files are to be made again."""
        done = [row for row in rows if row["status"] != Status.FAILED]
        done = [r for r in done if RowKey.of(r).origin not in redo or Kind.of(r).is_control]
        self._rows = {RowKey.of(row): row for row in done}
        # An attack of a run that has grown since may be lost too.
        earlier = {(key.space, key.byte, key.variant, key.profiling_size) for key in redo}
        jobs = [
            _job(experiment, method, size)
            for name, (experiment, methods, sizes) in self._wanted.items()
            for method in methods
            for size in {*sizes, *(each[3] for each in earlier if each[:3] == (*name, method.name))}
        ]
        return self._new(jobs) + [job for row in done for job in self.record(row)]

    def record(self, row: Row) -> list[Job]:
        key = RowKey.of(row)
        if row["status"] != Status.OK or (key.space, key.byte) not in self._wanted:
            return []
        self._rows[key], (experiment, methods, _) = row, self._wanted[key.space, key.byte]
        own = (each for each in methods if each.name == row.get("method"))
        return [c for m in own for c in self._control(row, _job(experiment, m, key.profiling_size))]

    def _control(self, row: Row, attack: Job) -> list[Job]:
        if row["lead"] < SMALLEST_LEAD or not (control := possible_control(row)):
            return []
        return self._new([replace(attack, key=attack.key.derived(control), control=control)])

    def _new(self, attacks: Iterable[Job]) -> list[Job]:
        new = {
            a.key: a for a in attacks if a.key not in self._rows and a.key not in self._requested
        }
        self._requested.update(new)
        return list(new.values())


def _job(experiment: Experiment, method: Method, size: int) -> Job:
    key = RowKey(*experiment.name, NO_MODEL, method.name, 0, size)
    job = Job.of(experiment, key, Stage.CLASSICAL, method)
    return job if method.is_profiled else replace(job, key=key._replace(profiling_size=UNPROFILED))
