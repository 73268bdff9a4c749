"""Turns a plan's jobs into results, in a worker or in this process."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from study.intake.leak_maps import hard_wrong_key
from study.protocol.plan import Plan
from study.protocol.subject import Subject
from study.protocol.training import Job, SideAttack, Training
from study.records.rows import EpochMetrics, Method, Result
from study.sca.aes import Bytes
from study.sca.blueprints import CustomNetwork, rebuild
from study.sca.classical import attack_classically
from study.sca.dataset import Dataset
from study.sca.ensemble import attack_with_ensemble
from study.sca.evaluation import Attack
from study.sca.leakage import Leakage
from study.sca.measurements import Labelled
from study.sca.scores import selection_merit
from study.sca.split import AttackSets
from study.sca.trial import train
from study.training.devices import isolated, provenance
from study.training.examples import BlockArray

Name = tuple[str, int]
"""A space and a key byte."""


def trace_arrays(plan: Plan) -> dict[str, Callable[[], Iterable[NDArray[Any]]]]:
    cuts = {each.window: plan.data.cut(each.window) for each in (*plan.subjects, *plan.others)}
    return {
        f"{role} {window}": group.blocks
        for window, cut in cuts.items()
        for role, group in (("profiling", cut.profiling), ("attack", cut.attack))
    }


def trace_bytes(plan: Plan) -> int:
    windows = {each.window for each in (*plan.subjects, *plan.others)}
    return sum(plan.data.cut(window).nbytes for window in windows)


@dataclass(frozen=True)
class _Aim:
    """What a worker needs of one subject."""

    labelled: Labelled
    window: tuple[int, int]
    custom_network: CustomNetwork
    decoy: tuple[int, Bytes] | None
    """For controls: what turns the key into the wrong one, and its profiling labels."""

    @classmethod
    def of(cls, plan: Plan, subject: Subject) -> "_Aim":
        measurements, target, decoy = plan.data.cut(subject.window), subject.target, None
        labelled, fields = measurements.labelled(target), measurements.profiling.fields
        if target.leakage != Leakage.ID and any(map(labelled.shares_key, plan.settings.sizes)):
            offset = hard_wrong_key(measurements.profiling, target)
            decoy = offset, target.labels(fields, target.key_bytes(fields) ^ np.uint8(offset))
        return cls(labelled, subject.window, subject.custom_network, decoy)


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
        aims = {each.name: _Aim.of(plan, each) for each in (*plan.subjects, *plan.others)}
        data = plan.data
        return cls(aims, data.uncut.sets, plan.settings.seed, data.second_device, cuda_graphs)

    def trainer(self, arrays: Mapping[str, BlockArray]) -> "Trainer":
        """`arrays` holds the blocks of `trace_arrays`."""
        datasets = {
            name: Dataset(
                arrays[f"profiling {aim.window}"],
                aim.labelled.profiling_labels,
                aim.labelled.classes,
                arrays[f"attack {aim.window}"],
                Attack(self.sets, aim.labelled.hypotheses, aim.labelled.keyed_bytes, self.seed),
                self.second_device,
            )
            for name, aim in self.aims.items()
        }
        return Trainer(self, datasets)


@dataclass(frozen=True)
class Trainer:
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
        if not (job.wrong_key and aim.decoy):
            return self._attack(job, data, aim, device)
        offset, labels = aim.decoy
        data = replace(data, profiling_labels=labels, attack=data.attack.under_wrong_key(offset))
        result = self._attack(job, data, aim, device)
        # The control gets its best epoch too.
        sets = {"selection_sets": data.attack.sets.selection_sets}
        sets["attack_traces"] = data.attack.sets.attack_traces
        best = min((result, *result.extras), key=lambda each: selection_merit({**each.row, **sets}))
        return Result({**best.row, "method": Method.WRONG_KEY.value, "key_offset": offset})

    def _attack(self, job: SideAttack, data: Dataset, aim: _Aim, device: torch.device) -> Result:
        size, started = job.key.profiling_size, time.perf_counter()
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
