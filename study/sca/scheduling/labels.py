"""What a worker needs of each experiment, beside its traces. The driver prepares it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from study.records.fingerprints import fingerprint
from study.sca.aes import BLOCK, Bytes
from study.sca.intake.leak_maps import MOST_TRACES, hard_wrong_key
from study.sca.intake.looking import in_memory
from study.sca.intake.measurements import Labelled
from study.sca.intake.pairs import centred_products
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Unprofiled
from study.sca.methods.held_out import HeldOut
from study.sca.methods.regression import SharedFilter
from study.sca.networks.blueprints import CustomNetwork
from study.sca.planning.experiment import Experiment, LookExperiment
from study.sca.planning.plan import Plan
from study.sca.rows import Control
from study.traces.source import TraceGroup


@dataclass(frozen=True)
class ExperimentLabels:
    labelled: Labelled
    traces_name: str
    custom_network: CustomNetwork
    wrong_key: tuple[int, Bytes] | None = None
    """For that control: what turns the key into the wrong one, and its profiling labels."""
    held_out: HeldOut | None = None
    columns: NDArray[np.int64] | None = None
    """The samples that its profiled attacks read. None is all."""
    unprofiled: Unprofiled | None = None
    siblings: NDArray[np.uint8] | None = None
    masks: Bytes | None = None


def traces_name(experiment: Experiment) -> str:
    return fingerprint(experiment.source.plain())


def experiment_labels(plan: Plan) -> dict[tuple[str, int], ExperimentLabels]:
    """By space and key byte."""
    stored, found = plan.data.stored, _FoundTraces(plan)
    labels = {
        each.name: _with_controls(plan, each, lambda e: e.preprocessing.apply(stored.profiling))
        for each in (*plan.experiments, *plan.others)
    }

    @cache
    def weights(leakage: Leakage) -> NDArray[np.uint8]:
        """Shaped (bytes, profiling traces)."""
        own = np.stack(
            [AesTarget(leakage, b).true_labels(stored.profiling.fields) for b in range(BLOCK)]
        )
        return own if leakage.is_weight else np.bitwise_count(own)

    for each in plan.found:
        assert plan.data.first_look
        target, profiled = each.target, [method.is_profiled for method in each.methods]
        own = _with_controls(plan, each, found.of) if any(profiled) else _plain(plan, each)
        if not all(profiled):
            own = replace(
                own, unprofiled=Unprofiled.of(stored, target, plan.data.first_look.choices)
            )
        if any(isinstance(method, SharedFilter) for method in each.methods):
            others = np.delete(weights(Leakage(target.leakage)), target.byte, axis=0)
            own = replace(own, siblings=others.sum(axis=0, dtype=np.uint8))
        if each.masked and each.masked.masks:
            masks = stored.profiling.fields["masks"][:, each.masked.masks]
            own = replace(own, masks=masks & np.uint8(target.classes - 1))
        labels[each.name] = replace(own, columns=each.columns)
    return labels


def _plain(plan: Plan, experiment: Experiment) -> ExperimentLabels:
    labelled = plan.data.stored.labelled(experiment.target)
    return ExperimentLabels(labelled, traces_name(experiment), experiment.custom_network)


def _with_controls(
    plan: Plan, experiment: Experiment, profiling: Callable[[Experiment], TraceGroup]
) -> ExperimentLabels:
    own, stored, target = _plain(plan, experiment), plan.data.stored, experiment.target
    needed = set(map(own.labelled.needs_control, plan.settings.sizes))
    if Control.WRONG_KEY in needed:
        offset, fields = hard_wrong_key(profiling(experiment), target), stored.profiling.fields
        wrong = target.shifted(target.key_bytes(fields), offset)
        own = replace(own, wrong_key=(offset, target.labels(fields, wrong)))
    return replace(own, held_out=HeldOut.of(stored, target)) if Control.HELD_OUT in needed else own


class _FoundTraces:
    """The first profiling traces of all the first look's targets, read and prepared only once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def _all(self) -> tuple[NDArray[np.int64], TraceGroup]:
        found = [each for each in self._plan.found if any(m.is_profiled for m in each.methods)]
        steps = found[0].whole.narrowed([(a, b) for each in found for a, b in each.spans])
        profiling = self._plan.data.stored.profiling
        traces = in_memory(steps.apply(profiling.part(0, min(profiling.count, MOST_TRACES))))
        return np.unique(np.concatenate([each.columns for each in found])), traces

    def of(self, experiment: Experiment) -> TraceGroup:
        """Those in which it leaks at first order: for a masked value, its centred product."""
        assert isinstance(experiment, LookExperiment)
        columns, traces = self._all
        if len(experiment.columns) < len(columns):
            traces = in_memory(traces, np.searchsorted(columns, experiment.columns))
        if not experiment.masked:
            return traces
        return centred_products(traces, [[(a, b) for a, b in experiment.masked.factors]])
