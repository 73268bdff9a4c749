"""The optimum: what an attacker who knows the simulated device achieves on the study's attack sets.

It is a yardstick in study.json, and no row, so it never reaches a verdict.
"""

from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from study.errors import InputError
from study.records.rows import picked
from study.sca.known_leak import KnownLeak
from study.sca.leakage import AesTarget, Target, key_name
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.sca.planning.request import SideChannelRequest
from study.sca.simulation import Simulation
from study.sca.simulator import Simulator
from study.sca.unmasked_device import UnmaskedDevice
from study.traces.formats import hdf5, open_traces
from study.traces.source import TraceGroup

_NOTABLE_SIGNAL = 0.01
"""Of the largest. A window that leaves out only samples with less has lost nothing."""
_MOST_DIFFERING = 0.001
"""Samples per trace: another machine's arithmetic may round a rare one the other way."""


class _UnknownError(Exception):
    """Why there is no optimum, as the end of a sentence."""


def optima(plan: Plan, request: SideChannelRequest) -> dict[str, dict[str, Any]]:
    """By key byte: the optimum's attack columns, or why it is `unknown`. Stored ones are kept."""
    if not plan.data.simulated:
        return {}
    found = {} if plan.data.starts_again else dict(plan.previous.get("optimum", {}))
    device = _AttackedDevice(plan, request)
    for each in (*plan.experiments, *plan.others):
        if "set_tn" not in found.get(name := key_name(each.target.leakage, each.target.byte), ()):
            try:
                found[name] = _evaluated(plan, each, device.leak(each.target), device.offset)
            except _UnknownError as reason:
                found[name] = {"unknown": str(reason)}
    return found


def _evaluated(
    plan: Plan, experiment: Experiment, leak: KnownLeak, offset: float
) -> dict[str, Any]:
    """As a network is: on the same sets, with the same draws and the same estimate of PI."""
    traces, sets, target = plan.data.stored.attack, plan.data.stored.sets, leak.target
    labels = target.hypotheses(traces.fields), target.keyed_bytes(traces.fields)
    attack = EvaluationSet(sets, *labels, plan.settings.seed)
    log_probs = leak.log_posteriors(traces, offset)
    steps, spread = experiment.preprocessing, np.ptp(leak.means, axis=0)
    needed = leak.columns[spread > _NOTABLE_SIGNAL * spread.max()]
    is_seen = all(any(start <= at < stop for start, stop in steps.windows) for at in needed)
    return {
        "leakage": str(target.leakage),
        "val_pi": attack.information(log_probs[sets.selection_rows]).bits,
        "attack_traces": sets.attack_traces,
        "attack_sets": sets.sets,
        "selection_sets": sets.selection_sets,
        **picked(attack.evaluate(log_probs, leak.log_prior).columns, "set_ge", "set_tn"),
        "sees_more": steps.average > 1 or not is_seen,
    }


class _AttackedDevice:
    """The one that made the attack traces."""

    def __init__(self, plan: Plan, request: SideChannelRequest) -> None:
        self._data, self._choices = plan.data, request.field
        self._file = request.attack_data or request.data

    @property
    def offset(self) -> float:
        return self._simulation.offset_step if self._simulation else 0.0

    def leak(self, target: Target) -> KnownLeak:
        if not isinstance(target, AesTarget):
            raise _UnknownError("the labels are your own")
        device, name = self._device(), key_name(target.leakage, target.byte)
        if isinstance(device, Simulator):
            leak = KnownLeak.of_simulator(device)
            if key_name(leak.target.leakage, leak.target.byte) == name:
                return leak
        elif device.leakage and name in (key_name(device.leakage, b) for b in device.leaking_bytes):
            if own := KnownLeak.of_unmasked(device, target.byte):
                return own
            raise _UnknownError("the leaks of several bytes overlap")
        raise _UnknownError("the simulated device does not leak this byte")

    def _device(self) -> Simulator | UnmaskedDevice:
        if self._data.simulator:
            return Simulator(**self._data.simulator)
        if not (simulation := self._simulation):
            raise _UnknownError("the file does not describe its device")
        if simulation.jitter or simulation.delays:
            raise _UnknownError("the traces move by jitter or delays")
        if not self._is_as_described:
            raise _UnknownError("the attack traces are not those that the file describes")
        return simulation.built()

    @cached_property
    def _simulation(self) -> Simulation | None:
        if isinstance(self._file, Path) and self._file.is_file():
            with suppress(ValidationError):
                return Simulation.model_validate_json(hdf5.simulation(self._file))
        return None

    @cached_property
    def _is_as_described(self) -> bool:
        """A file may have been edited since. So its attack traces are simulated once more."""
        assert self._simulation and isinstance(self._file, Path)
        attack, stored = self._data.stored.attack, open_traces(self._file, self._choices)
        if self._simulation.samples != attack.samples:
            return False
        # The study has given a decryption's texts the cipher's names.
        encrypting = self._simulation.model_copy(update={"decrypts": False})
        try:
            again = encrypting.source(1, stored.groups[-1].count).groups[-1]
        except InputError:
            return False
        return _are_among(attack, again)


def _are_among(traces: TraceGroup, whole: TraceGroup) -> bool:
    """Whether each trace is one of `whole`, with its key and texts."""
    texts = [name for name in ("plaintext", "ciphertext") if name in traces.fields]
    places = {text.tobytes(): row for row, text in enumerate(whole.fields[texts[0]])}
    rows = [places.get(text.tobytes(), -1) for text in traces.fields[texts[0]]]
    if -1 in rows or len(set(rows)) < len(rows):
        return False
    same = whole.taken(np.array(rows))
    if not all(np.array_equal(traces.fields[n], same.fields[n]) for n in (*texts, "key")):
        return False
    pairs = zip(*(chain.from_iterable(each.blocks()) for each in (traces, same)), strict=True)
    differing = sum(np.count_nonzero(own != other) for own, other in pairs)
    return bool(differing <= _MOST_DIFFERING * traces.count)
