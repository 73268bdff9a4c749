"""Turns a plan's jobs into results, in a worker or in this process."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from study.records.rows import Control, EpochMetrics, Method, Result
from study.sca.aes import Bytes
from study.sca.intake.leak_maps import hard_wrong_key
from study.sca.intake.measurements import Labelled
from study.sca.methods.classical import attack_classically
from study.sca.methods.dataset import Dataset
from study.sca.methods.ensemble import attack_with_ensemble
from study.sca.methods.held_out import NO_EXCESS, HeldOut
from study.sca.methods.network import train
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.metrics.scores import selection_merit
from study.sca.networks.blueprints import CustomNetwork, rebuild
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.scheduling.jobs import Job, SideAttack, Training
from study.training.devices import isolated, provenance
from study.training.examples import BlockArray

Name = tuple[str, int]
"""A space and a key byte."""


def trace_arrays(plan: Plan) -> dict[str, Callable[[], Iterable[NDArray[Any]]]]:
    cuts = {each.window: plan.data.cut(each.window) for each in (*plan.experiments, *plan.others)}
    return {
        f"{role} {window}": group.blocks
        for window, cut in cuts.items()
        for role, group in (("profiling", cut.profiling), ("attack", cut.attack))
    }


def trace_bytes(plan: Plan) -> int:
    windows = {each.window for each in (*plan.experiments, *plan.others)}
    return sum(plan.data.cut(window).nbytes for window in windows)


@dataclass(frozen=True)
class _Aim:
    """What a worker needs of one experiment."""

    labelled: Labelled
    window: tuple[int, int]
    custom_network: CustomNetwork
    decoy: tuple[int, Bytes] | None
    """For wrong-key controls: what turns the key into the wrong one, and its profiling labels."""
    held_out: HeldOut | None

    @classmethod
    def of(cls, plan: Plan, experiment: Experiment) -> "_Aim":
        measurements, target, decoy = plan.data.cut(experiment.window), experiment.target, None
        labelled, fields = measurements.labelled(target), measurements.profiling.fields
        if any(map(labelled.shares_key, plan.settings.sizes)):
            offset = hard_wrong_key(measurements.profiling, target)
            decoy = offset, target.labels(fields, target.key_bytes(fields) ^ np.uint8(offset))
        needed = map(labelled.needs_control, plan.settings.sizes)
        held_out = HeldOut.of(measurements, target) if Control.HELD_OUT in needed else None
        return cls(labelled, experiment.window, experiment.custom_network, decoy, held_out)


@dataclass(frozen=True)
class Labels:
    """All that a worker needs beside the traces."""

    aims: Mapping[Name, _Aim]
    sets: AttackSets
    seed: int
    second_device: bool
    cuda_graphs: bool = False

    @classmethod
    def of(cls, plan: Plan, cuda_graphs: bool = False) -> "Labels":
        aims = {each.name: _Aim.of(plan, each) for each in (*plan.experiments, *plan.others)}
        data = plan.data
        return cls(aims, data.uncut.sets, plan.settings.seed, data.second_device, cuda_graphs)

    def executor(self, arrays: Mapping[str, BlockArray]) -> "Executor":
        """`arrays` holds the blocks of `trace_arrays`."""
        datasets = {
            name: Dataset(
                arrays[f"profiling {aim.window}"],
                aim.labelled.profiling_labels,
                aim.labelled.classes,
                arrays[f"attack {aim.window}"],
                EvaluationSet(
                    self.sets, aim.labelled.hypotheses, aim.labelled.keyed_bytes, self.seed
                ),
                self.second_device,
                aim.labelled.profiling_inputs,
            )
            for name, aim in self.aims.items()
        }
        return Executor(self, datasets)


@dataclass(frozen=True)
class Executor:
    labels: Labels
    datasets: Mapping[Name, Dataset]

    def __call__(
        self, job: Job, device: torch.device, on_epoch: Callable[[EpochMetrics], None]
    ) -> Result:
        name, size = (job.key.space, job.key.byte), job.key.profiling_size
        data, aim, graphed = self.datasets[name], self.labels.aims[name], self.labels.cuda_graphs
        if isinstance(job, Training):
            configuration, bar = job.configuration, job.prune_below
            return train(data, configuration, size, job.seed, on_epoch, device, bar, graphed)
        if job.control is Method.WRONG_KEY and aim.decoy:
            offset, labels = aim.decoy
            attack = data.attack.under_wrong_key(offset)
            best = self._refit(
                job, replace(data, profiling_labels=labels, attack=attack), size, device
            )
            return Result({**best.row, "method": job.control.value})
        if job.control is Method.HELD_OUT and aim.held_out:
            part, size = aim.held_out.to_fit(data, size)
            best, excess = self._refit(job, part, size, device), NO_EXCESS
            if best.weights:
                network = rebuild(best.description["network"], best.weights, aim.custom_network)
                scalers = part.scaler(size), part.attack_scaler(size)
                excess = aim.held_out.compare(network, data, scalers, device)
            return Result({**best.row, "method": job.control.value, **excess})
        return self._attack(job, data, size, device)

    def _refit(self, job: SideAttack, data: Dataset, size: int, device: torch.device) -> Result:
        """A control gets its best epoch too."""
        result, sets = self._attack(job, data, size, device), data.attack.sets
        split = {"selection_sets": sets.selection_sets, "attack_traces": sets.attack_traces}
        return min(
            (result, *result.extras), key=lambda each: selection_merit({**each.row, **split})
        )

    def _attack(self, job: SideAttack, data: Dataset, size: int, device: torch.device) -> Result:
        aim, started = self.labels.aims[job.key.space, job.key.byte], time.perf_counter()
        if job.configuration:
            graphed = self.labels.cuda_graphs
            return train(data, job.configuration, size, job.seed, device=device, graphed=graphed)
        if job.method.is_classical:
            device, result = torch.device("cpu"), attack_classically(data, size, job.method)
        else:
            candidates = {
                name: (blueprint, rebuild(blueprint, model.arrays, aim.custom_network))
                for name, model in job.candidates.items()
                if (blueprint := model.description["network"])
            }
            with isolated(device, 0):
                result = attack_with_ensemble(data, size, candidates, device)
        return replace(result, row={**result.row, **provenance(device, started)})
