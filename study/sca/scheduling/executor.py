"""Turns a plan's jobs into results, in a worker or in this process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, cast

from study.engine.contract import Executor
from study.records.rows import Result
from study.sca.methods.dataset import Dataset
from study.sca.methods.held_out import NO_EXCESS
from study.sca.methods.network import Network
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.metrics.scores import has_own_priors, selection_merit
from study.sca.networks.blueprints import rebuild
from study.sca.planning.footprint import check_room
from study.sca.planning.plan import Plan
from study.sca.rows import Kind, Row
from study.sca.scheduling.jobs import Job
from study.sca.scheduling.labels import ExperimentLabels, experiment_labels, traces_name
from study.traces.source import TraceGroup
from study.training.examples import BlockArray
from study.training.host import Host


def trace_arrays(plan: Plan) -> dict[str, TraceGroup]:
    """Experiments with the same preprocessing share theirs."""
    steps = {traces_name(each): each.source for each in plan.all_experiments}
    cuts = {name: plan.data.stored.preprocessed(each) for name, each in steps.items()}
    profiling = {f"profiling {name}": cut.profiling for name, cut in cuts.items()}
    return profiling | {f"attack {name}": cut.attack for name, cut in cuts.items()}


@dataclass(frozen=True)
class WorkerSetup:
    """All that a worker needs beside the traces."""

    labels: Mapping[tuple[str, int], ExperimentLabels]
    """By space and key byte."""
    sets: AttackSets
    seed: int
    second_device: bool
    own_priors: bool
    replays_own_network: bool = False
    """A graph would freeze whatever a user's network decides in Python, so they have to ask."""

    @classmethod
    def of(cls, plan: Plan, replays_own_network: bool = False) -> Self:
        labels, data = experiment_labels(plan), plan.data
        scoring = data.second_device, has_own_priors(plan.manifest)
        return cls(labels, data.stored.sets, plan.settings.seed, *scoring, replays_own_network)

    def executor(self, arrays: Mapping[str, BlockArray]) -> Executor[Job]:
        """`arrays` holds the blocks of `trace_arrays`."""
        datasets = {name: self._dataset(own, arrays) for name, own in self.labels.items()}
        held = sum(each.nbytes for each in arrays.values())

        def execute(job: Job, host: Host) -> list[Result]:
            name = job.key.space, job.key.byte
            if self.labels[name].custom_network and not self.replays_own_network:
                host = replace(host, replays=False)
            host = host if job.is_trial else replace(host, on_epoch=lambda _: None)
            data, columns = datasets[name], self.labels[name].columns
            data = (
                data.narrowed(columns) if columns is not None and job.method.is_profiled else data
            )
            if isinstance(job.method, Network) and host.device.type == "cpu":
                shape = data.samples, data.classes, job.key.profiling_size
                check_room(job.method.configuration, *shape, held)
            if job.control:
                return [_control(job, data, self.labels[name], host)]
            return job.method.run(data, job.key.profiling_size, host)

        return execute

    def _dataset(self, own: ExperimentLabels, arrays: Mapping[str, BlockArray]) -> Dataset:
        labelled = own.labelled
        return Dataset(
            arrays[f"profiling {own.traces_name}"],
            labelled.profiling_labels,
            labelled.classes,
            arrays[f"attack {own.traces_name}"],
            EvaluationSet(self.sets, labelled.hypotheses, labelled.keyed_bytes, self.seed),
            self.second_device,
            labelled.profiling_inputs,
            own.unprofiled,
            own.siblings,
            own.masks,
            self.own_priors,
        )


def _control(job: Job, data: Dataset, own: ExperimentLabels, host: Host) -> Result:
    """The job's method once more, under a wrong key or with some profiling traces held out."""
    size, sets = job.key.profiling_size, data.attack.sets
    split = {"selection_sets": sets.selection_sets, "attack_traces": sets.attack_traces}

    def refit(part: Dataset, size: int) -> Result:
        """A control gets its best epoch too."""
        results = reversed(job.method.run(part, size, host))
        return min(results, key=lambda each: selection_merit(cast(Row, {**each.row, **split})))

    if job.control is Kind.WRONG_KEY and own.wrong_key:
        offset, labels = own.wrong_key
        attack = data.attack.under_wrong_key(offset)
        best = refit(replace(data, profiling_labels=labels, attack=attack), size)
        return Result({**best.row, "method": job.control.value})
    assert job.control is Kind.HELD_OUT and own.held_out, f"{job.key} needs no such control"
    part, size = own.held_out.to_fit(data, size)
    best, excess = refit(part, size), NO_EXCESS
    if best.weights:
        network = rebuild(best.description["network"], best.weights, own.custom_network)
        scalers = part.scaler(size), part.attack_scaler(size)
        excess = own.held_out.compare(network, data, scalers, host.device)
    return Result({**best.row, "method": Kind.HELD_OUT.value, **excess})
