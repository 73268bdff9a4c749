"""From a request to everything that a study needs, with every mistake found before Ray starts."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from types import ModuleType

import torch

from study.errors import InputError, reading
from study.records.continuation import unchanged
from study.records.fingerprints import fingerprint
from study.records.migration import Manifest
from study.records.writer import check_folder
from study.sca.custom_target import CustomTarget
from study.sca.intake.metadata import check_aes_fields, key_notes, labelled_byte
from study.sca.intake.notes import Note, Topic
from study.sca.intake.soundness import check_texts
from study.sca.leakage import AesTarget, Target
from study.sca.networks.families import CUSTOM
from study.sca.planning.data import StudyData, measured_data, open_study_data, simulated_data
from study.sca.planning.experiment import Experiment
from study.sca.planning.manifest import continued, data_sections, space_entry
from study.sca.planning.other_bytes import other_experiments
from study.sca.planning.plugins import Plugin, load_plugin
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import Settings
from study.sca.planning.space import Space
from study.sca.planning.space_file import load_space
from study.sca.records import SideChannelRun
from study.training.weights import stored_weights


@dataclass(frozen=True)
class Plan:
    """A checked study: its traces, its experiments, and what study.json will hold."""

    run: SideChannelRun
    settings: Settings
    data: StudyData
    experiments: tuple[Experiment, ...]
    others: tuple[Experiment, ...]
    """With --byte all, each space with each of the other key bytes."""
    manifest: Manifest
    """The content of study.json."""
    previous: Manifest
    """What study.json held when this was planned; empty for a new run."""
    modules: tuple[ModuleType, ...]
    """The user's own code that workers need."""

    @property
    def all_experiments(self) -> tuple[Experiment, ...]:
        return *self.experiments, *self.others


def make_plan(request: SideChannelRequest) -> Plan:
    run = SideChannelRun(request.folder)
    check_folder(run)
    stored = run.manifest()
    spaces = _load_spaces(request)
    stored_spaces = stored.get("spaces", {})
    labels = load_plugin("--labels", request.labels) if request.labels else None
    data, settings, targets = _data_and_targets(request, stored, spaces, labels)
    network = load_plugin("--network", request.network) if request.network else None
    # Spaces that this request leaves out fall behind if it extends the run.
    is_extended = fingerprint(asdict(settings)) != fingerprint(stored.get("settings"))
    is_extended |= data.starts_again
    entries = {
        name: entry | ({"finished_rows": None} if is_extended else {})
        for name, entry in stored_spaces.items()
    }
    experiments, others = [], []
    for space, each in zip(spaces, targets, strict=True):
        own = network if space.network == CUSTOM else None
        build = own.function if own else None
        samples, before = data.measurements.profiling.samples, stored_spaces.get(space.name)
        experiment = Experiment(space, each, data.preprocessing, samples, build)
        if own:
            _try_network(experiment, settings)
        placed = before["other_bytes"] if before else {}
        rest = other_experiments(experiment, data, placed, request) if settings.whole_key else []
        entry = space_entry(experiment, rest, settings, own, labels)
        entries[space.name] = continued(space.name, before, entry)
        experiments.append(experiment)
        others += rest
    manifest = run.new_manifest(settings, "optuna", **data_sections(data), spaces=entries)
    modules = network.modules if network else ()
    return Plan(run, settings, data, tuple(experiments), tuple(others), manifest, stored, modules)


def _load_spaces(request: SideChannelRequest) -> Sequence[Space]:
    spaces = [load_space(reference) for reference in request.space]
    custom = [space.name for space in spaces if space.network == CUSTOM]
    if custom and not request.network:
        raise InputError(f"Space {custom[0]} has a custom network. Give --network module:function.")
    if request.network and not custom:
        raise InputError('--network needs a space file with network = "custom".')
    return spaces


def _data_and_targets(
    request: SideChannelRequest, stored: Manifest, spaces: Sequence[Space], labels: Plugin | None
) -> tuple[StudyData, Settings, Sequence[Target]]:
    def aes_targets(default_byte: int | None) -> Iterator[AesTarget]:
        for space in spaces:
            before = stored.get("spaces", {}).get(space.name, {}).get("byte")
            usual = space.leakage.default_byte if default_byte is None else default_byte
            yield AesTarget(space.leakage, unchanged("--byte", request.studied_byte, before, usual))

    targets: Sequence[Target]
    if request.data is None:
        targets = simulated = list(aes_targets(None))
        data, settings = simulated_data(request, stored, simulated)
        groups = [data.stored.profiling, data.stored.attack]
    else:
        opened = open_study_data(request.data, request, stored)
        groups, default_byte = opened.source.groups, opened.public.byte if opened.public else None
        if not labels:
            with reading(opened.source.name):
                for target in list(aes_targets(None)):
                    check_aes_fields(opened.source, target)
                stored_byte, *_ = [labelled_byte(group) for group in groups]
            default_byte = stored_byte if default_byte is None else default_byte
        targets = list(aes_targets(default_byte))
        data, settings = measured_data(request, stored, opened)
        notes = [] if labels else key_notes(opened.source)
        if default_byte is not None and any(target.byte != default_byte for target in targets):
            text = f"These traces were prepared for byte {default_byte}, and may not cover another."
            notes.append(Note(Topic.KEY, text))
        data = replace(data, notes=(*data.notes, *notes))
    if labels:
        fields = [group.fields for group in groups]
        targets = [CustomTarget.probed(labels.function, target.byte, fields) for target in targets]
    with reading(data.name):
        for each in targets:
            check_texts(data.stored, each)
    return data.fitted(stored, request), settings, targets


def _try_network(experiment: Experiment, settings: Settings) -> None:
    drawn = experiment.space.draw_random(settings.seed, 0)
    wanted = (2, experiment.target.classes)
    try:
        network = experiment.configuration(drawn, 1).build(experiment.samples, wanted[1])
        shape = tuple(network(torch.zeros(2, experiment.samples)).shape)
    except Exception as error:
        raise InputError(
            f"--network raised {error!r}. It is called as function(samples, classes, **custom), "
            "and returns a torch module from (batch, samples) to (batch, classes)."
        ) from error
    if shape != wanted:
        raise InputError(
            f"--network must give logits shaped {wanted} for two traces, and gave {shape}."
        )
    try:
        stored_weights(network)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"The weights of --network could not be saved ({error}). Its state_dict may hold only"
            " tensors, of types that NumPy has too."
        ) from error
