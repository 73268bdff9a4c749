"""The traces of a study, from a file or the simulator, and their split."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.errors import InputError, reading
from study.options import InMemory, flag
from study.records.continuation import check_same_data, incomparable, unchanged
from study.records.fingerprints import fingerprint
from study.records.migration import Manifest
from study.sca.first_look import FirstLook
from study.sca.intake.cleaning import cleaned
from study.sca.intake.division import Division, as_acquired, by_input
from study.sca.intake.inputs import TEXTS, input_numbers, is_first, is_recorded
from study.sca.intake.loading import Opened, open_data
from study.sca.intake.measurements import Measurements
from study.sca.intake.notes import Note
from study.sca.intake.soundness import check_split
from study.sca.intake.survey import independent_traces
from study.sca.metrics.attack_sets import AttackSets
from study.sca.planning import defaults
from study.sca.planning.device_choice import stored_simulator
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import Settings
from study.sca.simulator import Device, Simulator
from study.traces.options import PreparationOptions, ReadOptions
from study.traces.preprocessing.cutting import spans_in_words
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceGroup, TraceSource

_MOST_SIMULATED = 20_000_000


@dataclass(frozen=True)
class StudyData:
    name: str
    simulated: bool
    fingerprint: str
    stored: Measurements
    """With every stored sample, and no preprocessing."""
    preprocessing: Preprocessing
    profiling_available: int
    attack_start: int | None = None
    """Where attack traces begin in a file that has no group for them."""
    simulator: Mapping[str, Any] | None = None
    """Its settings, if the traces come from no file."""
    notes: tuple[Note, ...] = ()
    second_device: bool = False
    by_input: bool = False
    """Whether repeated inputs were kept to one side, and not split in the order of acquisition."""
    starts_again: bool = False
    """Whether the stored rows come from another split, which had inputs on both sides."""
    first_look: FirstLook | None = None
    handling: Mapping[str, Any] = field(default_factory=dict)
    """For study.json: the options on the first look, and what it found of the texts and key."""

    @property
    def measurements(self) -> Measurements:
        return self.stored.preprocessed(self.preprocessing)


class Measured(NamedTuple):
    """A file, checked and split."""

    data: StudyData
    settings: Settings
    to_look_at: TraceSource
    """Uncut: the attack sets, and all independent traces that may profile, whatever --sizes is."""
    whole: TraceGroup
    """Uncut: the file's first group, with any fixed text, for a t-test."""
    kept: Sequence[NDArray[np.bool_]]
    """Per group of the file, the rows that passed the checks."""


def simulated_data(
    request: SideChannelRequest, stored: Manifest, device: Device, byte: int
) -> tuple[StudyData, Settings]:
    for name in (*PreparationOptions.options(), "slips"):
        if getattr(request, name):
            raise InputError(f"{flag(name)} is for your own traces, and needs --data.")
    short = defaults.SHORT[device]
    settings = defaults.resolve_settings(request, stored, short, short.sizes)
    # A run keeps the settings that it stored, whatever the simulator's defaults have become.
    own = stored_simulator(stored) or asdict(Simulator.usual(device, byte, settings.seed))
    own |= {"device": device}
    simulator, identity = Simulator(**own), fingerprint(own)
    check_same_data(stored.get("data"), "traces", simulator.name, identity)
    count = request.attack_sets or short.attack_sets
    traces = request.attack_traces or short.attack_traces
    _check_same_sets(request, stored)
    sets = _sets_of(stored["split"]) if stored else AttackSets(count, 2 * traces, traces)
    largest = settings.sizes[-1]
    if largest + sets.total > _MOST_SIMULATED:
        raise InputError(f"A study simulates at most {_MOST_SIMULATED:,} traces. Ask for fewer.")
    profiling, attack = simulator.source(largest, sets.total).groups
    steps, split = (
        Preprocessing.cutting((0, simulator.samples)),
        Measurements(profiling, attack, sets),
    )
    return StudyData(simulator.name, True, identity, split, steps, largest, simulator=own), settings


def open_study_data(
    data: Path | InMemory, options: ReadOptions, stored: Manifest, as_aes: bool
) -> Opened:
    """A run that goes on keeps its window."""
    before = stored["data"] if stored and stored["data"]["from_file"] else {}
    if before and before["second_device"] != (options.attack_data is not None):
        raise incomparable("--attack-data must be given in every command of a run, or in none")
    average = unchanged("--average", options.average, before.get("average"), 1)
    windows = tuple(map(tuple, before.get("windows", [before["window"]]))) if before else None
    window = options.window or windows
    opened = open_data(data, replace(options, window=window, average=average), as_aes)
    if windows and opened.preprocessing.windows != windows:
        was, now = map(spans_in_words, (windows, opened.preprocessing.windows))
        raise incomparable(f"--window is {was} in this run, and is now {now}")
    return opened


def measured_data(request: SideChannelRequest, stored: Manifest, opened: Opened) -> Measured:
    with reading(opened.source.name):
        content = cleaned(opened.source)
    source = content.source
    check_same_data(stored.get("data"), "traces", source.name, content.fingerprint)
    with reading(source.name):
        acquired, division = _divisions(request, stored, source)
    available = len(division.profiling)
    usual = defaults.quarters(available - division.fixed)
    sizes = (opened.public and opened.public.sizes) or usual
    starts_again = bool(stored) and division.is_by_input and not stored["split"]["by_input"]
    if starts_again:
        # The sizes that the run had must fit its new split.
        fitting = sorted({min(size, available) for size in stored["settings"]["sizes"]})
        screen = min(stored["settings"]["screen_size"], available)
        stored = stored | {
            "settings": stored["settings"] | {"sizes": fitting, "screen_size": screen}
        }
    settings = defaults.resolve_settings(request, stored, defaults.PAPER, sizes)
    if settings.sizes[-1] > available:
        fixed = "The split is fixed when a run is created: lower it, or give another --out."
        fix = " ".join(
            [*(note.text for note in division.notes), "Lower it." if source.attack else fixed]
        )
        raise InputError(
            f"--sizes asks for {settings.sizes[-1]:,} profiling traces, and there are"
            f" {available:,}. {fix}"
        )
    with reading(source.name):
        # Copies of traces are a fault of the export, even where a split by input would part them.
        for each in [acquired] if division is acquired else [acquired, division]:
            check_split(content, each, settings.sizes[-1])
    uncut = content.same_rows_of(opened.uncut)
    split, pool = (division.measurements(uncut, size) for size in (settings.sizes[-1], available))
    independent = independent_traces(pool.profiling, content.identities[division.profiling])
    # A leak is of no use if the attack traces lack its text.
    lacking = [name for name in TEXTS if not is_recorded(pool.attack.fields, name)]
    fields = {name: each for name, each in pool.profiling.fields.items() if name not in lacking}
    surveyed = replace(pool.profiling, fields=fields).only(independent)
    to_look_at = TraceSource(source.name, surveyed, pool.attack)
    data = StudyData(
        source.name,
        source.is_simulated,
        content.fingerprint,
        split,
        opened.preprocessing,
        available - division.fixed,
        attack_start=None if source.attack else available,
        notes=(*content.notes, *division.notes),
        second_device=request.attack_data is not None,
        by_input=division.is_by_input,
        starts_again=starts_again,
    )
    return Measured(data, settings, to_look_at, uncut.profiling, content.kept)


def _divisions(
    request: SideChannelRequest, stored: Manifest, source: TraceSource
) -> tuple[Division, Division]:
    """The split in the order of acquisition, and the one to use. A run keeps its own, if sound."""
    count, split = source.profiling.count, stored.get("split")
    asked = max(request.sizes or (), default=None)
    largest = split["attack_start"] if split else asked
    attack_start = count if source.attack else largest or count - count // 4
    inputs = input_numbers([group.fields for group in source.groups])
    if attack_start >= len(inputs):
        raise InputError(
            f"it has {count:,} traces, and {attack_start:,} for profiling leave none to attack."
            " Lower the largest of --sizes."
        )

    def anew(available: int) -> AttackSets:
        return AttackSets.fit(available, request.attack_sets, request.attack_traces)

    def as_stored(available: int) -> AttackSets:
        return _sets_of(split) if split else anew(available)

    acquired = as_acquired(len(inputs), attack_start, as_stored)
    group_size = count if source.attack else None
    was_acquired = split and not split["by_input"]
    if was_acquired and acquired.repeats_inputs(inputs):
        return acquired, by_input(inputs, group_size, asked, anew)
    _check_same_sets(request, stored)
    if was_acquired or is_first(inputs).all():
        return acquired, acquired
    return acquired, by_input(inputs, group_size, largest, as_stored)


def _check_same_sets(request: SideChannelRequest, stored: Manifest) -> None:
    split = stored.get("split", {})
    unchanged("--attack-sets", request.attack_sets, split.get("sets"), 0)
    unchanged("--attack-traces", request.attack_traces, split.get("attack_traces"), 0)


def _sets_of(split: Mapping[str, Any]) -> AttackSets:
    return AttackSets(split["sets"], split["set_size"], split["attack_traces"], split["attacks"])
