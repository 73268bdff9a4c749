"""The traces of a study, from a file or the simulator, and their split."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.protocol import defaults
from study.protocol.request import StudyRequest
from study.protocol.settings import Settings
from study.records.fingerprints import fingerprint
from study.sca.leakage import AesTarget
from study.sca.measurements import Measurements
from study.sca.simulator import Device, Simulator
from study.sca.soundness import check_split, read_content
from study.sca.split import AttackSets
from study.traces.formats import reading
from study.traces.source import TraceSource

_SMALLEST_SIZE = 10
_MOST_SIMULATED = 20_000_000


@dataclass(frozen=True)
class StudyData:
    name: str
    simulated: bool
    fingerprint: str
    measurements: Measurements
    attack_start: int | None
    """Where attack traces begin in a file that has no group for them."""
    profiling_available: int


def simulated_data(
    request: StudyRequest, stored: Mapping[str, Any], targets: Sequence[AesTarget]
) -> tuple[StudyData, Settings]:
    if stored and not stored["data"]["simulated"]:
        raise InputError(f"--data was {stored['data']['name']} in this run. Give it again.")
    settings = _settings(request, stored, defaults.SHORT, defaults.SHORT_SIZES)
    devices = {(Device.leaking(target.leakage), target.byte) for target in targets}
    if len(devices) > 1:
        raise InputError("hd spaces need another simulated device than hw and id. Run them apart.")
    ((device, byte),) = devices
    simulator = Simulator(device, byte, device.default_noise, seed=settings.seed)
    identity = fingerprint(dataclasses.asdict(simulator))
    _check_same_data(stored, simulator.name, identity)
    count = request.attack_sets or defaults.SHORT_SETS
    traces = request.attack_traces or defaults.SHORT_ATTACK_TRACES
    sets = _stored_sets(request, stored) or AttackSets(count, 2 * traces, traces)
    largest = settings.sizes[-1]
    if largest + sets.total > _MOST_SIMULATED:
        raise InputError(f"A study simulates at most {_MOST_SIMULATED:,} traces. Ask for fewer.")
    measurements = Measurements.split(simulator.source(largest, sets.total), largest, None, sets)
    return StudyData(simulator.name, True, identity, measurements, None, largest), settings


def measured_data(
    request: StudyRequest, stored: Mapping[str, Any], source: TraceSource
) -> tuple[StudyData, Settings]:
    count, attack_start = source.profiling.count, None
    if source.attack is None:
        fresh = max(request.sizes) if request.sizes else count - count // 4
        attack_start = stored.get("split", {}).get("attack_start") or fresh
    available = attack_start or count
    attackable = source.attack.count if source.attack else count - available
    if attackable < 1 and not stored:
        raise InputError(
            f"{source.name} has {count:,} traces, and {available:,} for profiling leave none to "
            "attack. Lower the largest of --sizes."
        )
    with reading(str(request.data)):
        content = read_content(source)
    _check_same_data(stored, source.name, content.fingerprint)
    settings = _settings(request, stored, defaults.PAPER, defaults.quarters(available))
    if settings.sizes[-1] > available:
        fix = (
            "Lower it."
            if source.attack
            else "The split is fixed when a run is created: lower it, or give another --out."
        )
        raise InputError(
            f"--sizes asks for {settings.sizes[-1]:,} profiling traces, and there are "
            f"{available:,}. {fix}"
        )
    sets = _stored_sets(request, stored) or AttackSets.fit(
        attackable, request.attack_sets, request.attack_traces
    )
    measurements = Measurements.split(source, settings.sizes[-1], attack_start, sets)
    with reading(str(request.data)):
        check_split(content, measurements, available)
    data = StudyData(source.name, False, content.fingerprint, measurements, attack_start, available)
    return data, settings


def _settings(
    request: StudyRequest,
    stored: Mapping[str, Any],
    fallback: defaults.Defaults,
    sizes: Sequence[int],
) -> Settings:
    settings = defaults.resolve_settings(request, stored.get("settings", {}), fallback, sizes)
    if settings.sizes[0] < _SMALLEST_SIZE:
        raise InputError(
            f"A profiling size of {settings.sizes[0]} is too small to train on. Give --sizes of "
            f"{_SMALLEST_SIZE} or more, in whole numbers without separators: 5000,10000."
        )
    return settings


def _stored_sets(request: StudyRequest, stored: Mapping[str, Any]) -> AttackSets | None:
    if not stored:
        return None
    split = stored["split"]
    return AttackSets(
        defaults.unchanged("--attack-sets", request.attack_sets, split["sets"], 0),
        split["set_size"],
        defaults.unchanged("--attack-traces", request.attack_traces, split["attack_traces"], 0),
        split["attacks"],
    )


def _check_same_data(stored: Mapping[str, Any], name: str, identity: str) -> None:
    if stored and stored["data"]["fingerprint"] != identity:
        raise defaults.incomparable(
            f"--data was {stored['data']['name']} in this run, and the traces of {name} differ"
        )
