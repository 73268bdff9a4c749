"""One space's auxiliary attacks: classical ones, ensembles, controls and the other bytes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from study.records.kept import KEPT_MODELS
from study.records.models import StoredModel
from study.records.rows import NO_MODEL, Method, Row, RowKey, Status, is_auxiliary
from study.sca.metrics.scores import selection_merit
from study.sca.networks.cost import classical_cost, ensemble_cost
from study.sca.planning.experiment import Experiment
from study.sca.planning.settings import Settings
from study.sca.scheduling.jobs import SideAttack, Stage, training_seed
from study.sca.verdict import SMALLEST_LEAD, possible_control

LoadModel = Callable[[RowKey], StoredModel | None]


class AuxiliarySchedule:
    """Takes rows one by one, and returns the auxiliary attacks that each makes ready."""

    def __init__(
        self,
        experiment: Experiment,
        others: Sequence[Experiment],
        settings: Settings,
        load: LoadModel,
    ) -> None:
        self._experiment, self._settings, self._load = experiment, settings, load
        self._experiments = {each.target.byte: each for each in (experiment, *others)}
        self.trainings_to_come = len(others) + len(settings.sizes)
        """The closing costs about this many: one per other byte, and an ensemble per size."""
        self._rows: dict[RowKey, Row] = {}
        self._requested: set[RowKey] = set()
        self._networks: dict[int, dict[RowKey, Row]] = defaultdict(dict)
        """The working networks on the studied byte, by profiling size."""

    def resume(self, rows: Iterable[Row], redo: Collection[RowKey] = ()) -> list[SideAttack]:
        """`redo` names the rows whose files are to be made again."""
        done = [row for row in rows if row["status"] != Status.FAILED]
        again = [row for row in done if RowKey.of(row) in redo and is_auxiliary(row)]
        done = [r for r in done if RowKey.of(r).origin not in redo or Method.of(r).is_control]
        self._rows = {RowKey.of(row): row for row in done}
        sizes = self._settings.sizes
        classical = [
            self._classical(experiment, method, size)
            for experiment in self._experiments.values()
            for size in (sizes if experiment is self._experiment else sizes[-1:])
            for method in (Method.TEMPLATE, Method.CORRELATION)
        ]
        networks = [
            self._network(self._experiments[row["byte"]], row)
            for row in again
            if Method.of(row) is Method.NETWORK
        ]
        return self._new(classical + networks) + [a for row in done for a in self.record(row)]

    def record(self, row: Row) -> list[SideAttack]:
        key, method = RowKey.of(row), Method.of(row)
        if row["status"] != Status.OK or key.byte not in self._experiments:
            return []
        self._rows[key], experiment = row, self._experiments[key.byte]
        if method.is_classical:
            return self._control(row, self._classical(experiment, method, key.profiling_size))
        if method.is_network and experiment is self._experiment:
            self._networks[key.profiling_size][key] = row
        elif method.is_network:
            return self._control(row, self._network(experiment, row))
        return []

    def closing(self) -> list[SideAttack]:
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

    def _classical(self, experiment: Experiment, method: Method, size: int) -> SideAttack:
        key = RowKey(*experiment.name, NO_MODEL, method.value, 0, size)
        return SideAttack(key, Stage.CLASSICAL, method, classical_cost(experiment.samples, size))

    def _network(self, experiment: Experiment, like: Row) -> SideAttack:
        configuration = experiment.configuration_of(like)
        key = RowKey.of(like).origin._replace(byte=experiment.target.byte)
        return SideAttack(
            key,
            Stage.CLOSING,
            Method.NETWORK,
            experiment.cost(configuration, key.profiling_size),
            experiment.memory(configuration),
            configuration=configuration,
            seed=training_seed(self._settings.seed, key),
        )

    def _ensemble(self, size: int, best: dict[RowKey, StoredModel]) -> list[SideAttack]:
        """It is made again when an extended run has better candidates."""
        key = RowKey(*self._experiment.name, NO_MODEL, Method.ENSEMBLE.value, 0, size)
        candidates = {each.file_stem: model for each, model in best.items()}
        if key in self._rows and self._rows[key]["candidates"] != list(candidates):
            del self._rows[key]
        members = [self._network(self._experiment, self._rows[each]) for each in best]
        cost = ensemble_cost([member.cost for member in members], self._settings.epochs)
        memory = sum(member.memory for member in members)
        return self._new(
            [SideAttack(key, Stage.CLOSING, Method.ENSEMBLE, cost, memory, candidates=candidates)]
        )

    def _control(self, row: Row, attack: SideAttack) -> list[SideAttack]:
        if row["lead"] < SMALLEST_LEAD or not (control := possible_control(row)):
            return []
        return self._new([replace(attack, key=attack.key.derived(control), control=control)])

    def _new(self, attacks: Iterable[SideAttack]) -> list[SideAttack]:
        new = [a for a in attacks if a.key not in self._rows and a.key not in self._requested]
        self._requested.update(attack.key for attack in new)
        return new
