"""The traces of a study, from a file or the simulator, and their split."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.errors import InputError, reading
from study.intake.cleaning import cleaned
from study.intake.loading import Opened, check_fits_in_memory, open_data
from study.intake.options import ReadOptions
from study.intake.soundness import check_split
from study.protocol import defaults
from study.protocol.request import StudyRequest
from study.protocol.settings import Settings
from study.records.continuation import incomparable, unchanged
from study.records.fingerprints import fingerprint
from study.sca.leakage import AesTarget
from study.sca.measurements import Measurements
from study.sca.simulator import Device, Simulator
from study.sca.split import AttackSets

_MOST_SIMULATED = 20_000_000


@dataclass(frozen=True)
class StudyData:
    name: str
    simulated: bool
    fingerprint: str
    uncut: Measurements
    """With every stored sample."""
    attack_start: int | None
    """Where attack traces begin in a file that has no group for them."""
    profiling_available: int
    window: tuple[int, int]
    average: int = 1
    notes: tuple[str, ...] = ()
    second_device: bool = False

    @property
    def measurements(self) -> Measurements:
        return self.cut(self.window)

    def cut(self, window: tuple[int, int]) -> Measurements:
        return self.uncut.window(*window, self.average)


def simulated_data(
    request: StudyRequest, stored: Mapping[str, Any], targets: Sequence[AesTarget]
) -> tuple[StudyData, Settings]:
    if stored and not stored["data"]["simulated"]:
        raise InputError(f"--data was {stored['data']['name']} in this run. Give it again.")
    if request.reading != ReadOptions():
        raise InputError("--attack-data, --window, --average, --key and --field need --data.")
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
    return StudyData(
        simulator.name, True, identity, measurements, None, largest, (0, simulator.samples)
    ), settings


def open_study_data(data: Path, options: ReadOptions, stored: Mapping[str, Any]) -> Opened:
    """A run that goes on keeps its window."""
    before = {} if not stored or stored["data"]["simulated"] else stored["data"]
    if before and before["second_device"] != (options.attack_data is not None):
        raise incomparable("--attack-data must be given in every command of a run, or in none")
    average = unchanged("--average", options.average, before.get("average"), 1)
    window = options.window or (tuple(before["window"]) if before else None)
    opened = open_data(data, dataclasses.replace(options, window=window, average=average))
    if before and list(opened.window) != before["window"]:
        was, now = ("{}:{}".format(*each) for each in (before["window"], opened.window))
        raise incomparable(f"--window is {was} in this run, and is now {now}")
    return opened


def measured_data(
    request: StudyRequest, stored: Mapping[str, Any], opened: Opened
) -> tuple[StudyData, Settings]:
    with reading(opened.source.name):
        check_fits_in_memory(opened.source)
        content = cleaned(opened.source)
    source = content.source
    _check_same_data(stored, source.name, content.fingerprint)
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
    sizes = (opened.public and opened.public.sizes) or defaults.quarters(available)
    settings = _settings(request, stored, defaults.PAPER, sizes)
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
    uncut = Measurements.split(
        content.same_rows_of(opened.uncut), settings.sizes[-1], attack_start, sets
    )
    with reading(source.name):
        check_split(content, uncut, available)
    average = source.profiling.values_per_sample
    return StudyData(
        source.name,
        False,
        content.fingerprint,
        uncut,
        attack_start,
        available,
        opened.window,
        average,
        content.notes,
        request.reading.attack_data is not None,
    ), settings


def _settings(
    request: StudyRequest,
    stored: Mapping[str, Any],
    fallback: defaults.Defaults,
    sizes: Sequence[int],
) -> Settings:
    settings = defaults.resolve_settings(request, stored.get("settings", {}), fallback, sizes)
    if settings.sizes[0] < defaults.SMALLEST_SIZE:
        raise InputError(
            f"A profiling size of {settings.sizes[0]} is too small to train on. Give --sizes of "
            f"{defaults.SMALLEST_SIZE} or more, in whole numbers without separators: 5000,10000."
        )
    return settings


def _stored_sets(request: StudyRequest, stored: Mapping[str, Any]) -> AttackSets | None:
    if not stored:
        return None
    split = stored["split"]
    return AttackSets(
        unchanged("--attack-sets", request.attack_sets, split["sets"], 0),
        split["set_size"],
        unchanged("--attack-traces", request.attack_traces, split["attack_traces"], 0),
        split["attacks"],
    )


def _check_same_data(stored: Mapping[str, Any], name: str, identity: str) -> None:
    if stored and stored["data"]["fingerprint"] != identity:
        raise incomparable(
            f"--data was {stored['data']['name']} in this run, and the traces of {name} differ"
        )
