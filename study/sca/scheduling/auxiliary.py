"""One space's auxiliary attacks: classical ones, ensembles, controls and the other bytes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from study.records.kept import KEPT_MODELS
from study.records.rows import Status, StoredModel
from study.sca.methods.classical import CLASSICAL
from study.sca.methods.ensemble import Ensemble
from study.sca.methods.method import Method
from study.sca.methods.network import Network
from study.sca.metrics.scores import selection_merit
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.rows import NO_MODEL, Kind, Row, RowKey, is_auxiliary
from study.sca.scheduling.jobs import Job, Stage, training_seed
from study.sca.verdict import SMALLEST_LEAD, possible_control


class AuxiliarySchedule:
    """Takes rows one by one, and returns the auxiliary attacks that each makes ready."""

    def __init__(self, plan: Plan, experiment: Experiment) -> None:
        self._experiment, self._settings, self._load = experiment, plan.settings, plan.run.model
        others = [each for each in plan.others if each.space is experiment.space]
        self._experiments = {each.target.byte: each for each in (experiment, *others)}
        self.trainings_to_come = len(others) + len(plan.settings.sizes)
        """The closing costs about this many: one per other byte, and an ensemble per size."""
        self._rows: dict[RowKey, Row] = {}
        self._requested: set[RowKey] = set()
        self._networks: dict[int, dict[RowKey, Row]] = defaultdict(dict)
        """The working networks on the studied byte, by profiling size."""

    def resume(self, rows: Iterable[Row], redo: Collection[RowKey] = ()) -> list[Job]:
        """`redo` names the rows whose files are to be made again."""
        done = [row for row in rows if row["status"] != Status.FAILED]
        again = [row for row in done if RowKey.of(row) in redo and is_auxiliary(row)]
        done = [r for r in done if RowKey.of(r).origin not in redo or Kind.of(r).is_control]
        self._rows = {RowKey.of(row): row for row in done}
        sizes = self._settings.sizes
        classical = [
            self._classical(experiment, method, size)
            for experiment in self._experiments.values()
            for size in (sizes if experiment is self._experiment else sizes[-1:])
            for method in CLASSICAL
        ]
        trained = (row for row in again if Kind.of(row) is Kind.NETWORK)
        networks = [self._network(self._experiments[row["byte"]], row) for row in trained]
        return self._new(classical + networks) + [a for row in done for a in self.record(row)]

    def record(self, row: Row) -> list[Job]:
        key, kind = RowKey.of(row), Kind.of(row)
        if row["status"] != Status.OK or key.byte not in self._experiments:
            return []
        self._rows[key], experiment = row, self._experiments[key.byte]
        if kind is Kind.CLASSICAL:
            method = next(each for each in CLASSICAL if each.name == row["method"])
            return self._control(row, self._classical(experiment, method, key.profiling_size))
        if kind.is_network and experiment is self._experiment:
            self._networks[key.profiling_size][key] = row
        elif kind.is_network:
            return self._control(row, self._network(experiment, row))
        return []

    def closing(self) -> list[Job]:
        """What follows from the best networks, once all have been trained."""
        ready, leaders, self.trainings_to_come = [], [], 0
        for size, rows in self._networks.items():
            if best := dict(islice(self._kept(rows), KEPT_MODELS)):
                leaders.append(leader := rows[next(iter(best))])
                ready += self._control(leader, self._network(self._experiment, leader))
                if len(best) > 1 and leader["attack_sets"] > 1:
                    ready += self._ensemble(size, best)
        if leaders:
            leader = min(leaders, key=lambda row: (selection_merit(row), RowKey.of(row)))
            others = [each for each in self._experiments.values() if each is not self._experiment]
            ready += self._new(self._network(other, leader) for other in others)
        return ready

    def _kept(self, rows: dict[RowKey, Row]) -> Iterator[tuple[RowKey, StoredModel]]:
        for key in sorted(rows, key=lambda key: (selection_merit(rows[key]), key)):
            if model := self._load(key):
                yield key, model

    def _classical(self, experiment: Experiment, method: Method, size: int) -> Job:
        key = RowKey(*experiment.name, NO_MODEL, method.name, 0, size)
        return Job.of(experiment, key, Stage.CLASSICAL, method)

    def _network(self, experiment: Experiment, like: Row) -> Job:
        key = RowKey.of(like).origin._replace(byte=experiment.target.byte)
        network = Network(
            experiment.configuration_of(like), training_seed(self._settings.seed, key)
        )
        return Job.of(experiment, key, Stage.CLOSING, network)

    def _ensemble(self, size: int, best: dict[RowKey, StoredModel]) -> list[Job]:
        """The size's ensemble, which is made again when an extended run has better candidates."""
        key = RowKey(*self._experiment.name, NO_MODEL, Kind.ENSEMBLE.value, 0, size)
        candidates = {each.file_stem: model for each, model in best.items()}
        if key in self._rows and self._rows[key]["candidates"] != list(candidates):
            del self._rows[key]
        ensemble = Ensemble(candidates, self._experiment.custom_network)
        return self._new([Job.of(self._experiment, key, Stage.CLOSING, ensemble)])

    def _control(self, row: Row, attack: Job) -> list[Job]:
        if row["lead"] < SMALLEST_LEAD or not (control := possible_control(row)):
            return []
        return self._new([replace(attack, key=attack.key.derived(control), control=control)])

    def _new(self, attacks: Iterable[Job]) -> list[Job]:
        new = [a for a in attacks if a.key not in self._rows and a.key not in self._requested]
        self._requested.update(attack.key for attack in new)
        return new
