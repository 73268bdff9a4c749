"""One space's auxiliary attacks: classical ones, ensembles, controls and the other bytes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from study.records.kept import KEPT_MODELS
from study.records.rows import Status, StoredModel
from study.sca.methods.classical import CLASSICAL
from study.sca.methods.ensemble import Ensemble
from study.sca.methods.network import Network
from study.sca.metrics.scores import selection_merit
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.planning.widths import is_second
from study.sca.rows import NO_MODEL, Kind, Row, RowKey, is_auxiliary
from study.sca.scheduling.classical import ClassicalSchedule
from study.sca.scheduling.jobs import Job, Stage, training_seed


class AuxiliarySchedule(ClassicalSchedule):
    """Takes rows one by one, and returns the auxiliary attacks that each makes ready."""

    def __init__(self, plan: Plan, experiment: Experiment) -> None:
        self._experiment, self._settings, self._load = experiment, plan.settings, plan.run.model
        others = [each for each in plan.others if each.space is experiment.space]
        sizes = plan.settings.sizes
        wanted = [(each, CLASSICAL, sizes[-1:]) for each in others]
        super().__init__([(experiment, () if is_second(experiment) else CLASSICAL, sizes), *wanted])
        self._experiments = {each.target.byte: each for each in (experiment, *others)}
        self.trainings_to_come = len(others) + len(plan.settings.sizes)
        """The closing costs about this many: one per other byte, and an ensemble per size."""
        self._networks: dict[int, dict[RowKey, Row]] = defaultdict(dict)
        """The working networks on the studied byte, by profiling size."""

    def resume(self, rows: Iterable[Row], redo: Collection[RowKey] = ()) -> list[Job]:
        rows = list(rows)
        again = [r for r in rows if RowKey.of(r) in redo and r["status"] != Status.FAILED]
        trained = (row for row in again if is_auxiliary(row) and Kind.of(row) is Kind.NETWORK)
        networks = [self._network(self._experiments[row["byte"]], row) for row in trained]
        return super().resume(rows, redo) + self._new(networks)

    def record(self, row: Row) -> list[Job]:
        key, ready = RowKey.of(row), super().record(row)
        if row["status"] != Status.OK or key.byte not in self._experiments:
            return ready
        experiment = self._experiments[key.byte]
        if Kind.of(row).is_network and experiment is self._experiment:
            self._networks[key.profiling_size][key] = row
        elif Kind.of(row).is_network:
            ready += self._control(row, self._network(experiment, row))
        return ready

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
