"""From a request to everything that a study needs, with every mistake found before Ray starts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import NamedTuple

import torch

from study.errors import InputError, reading
from study.records.continuation import unchanged
from study.records.fingerprints import fingerprint
from study.records.migration import Manifest
from study.records.writer import check_folder
from study.sca.custom_target import CustomTarget, own_targets
from study.sca.intake.metadata import any_target, check_aes_fields, key_notes, labelled_byte
from study.sca.intake.notes import COMPUTED_CIPHERTEXT, Note, Topic
from study.sca.intake.soundness import check_texts
from study.sca.leakage import CUSTOM_LEAKAGE, LAST_ROUND_KEY, AesTarget, Target, secret_of
from study.sca.metrics.scores import has_own_priors
from study.sca.networks.blueprints import CustomNetwork
from study.sca.networks.families import CUSTOM
from study.sca.planning.capture import Capture, ready_capture, simulated_capture
from study.sca.planning.data import StudyData, open_study_data, simulated_data
from study.sca.planning.defaults import (
    left_to_spaces,
    own_settings,
    stored_entry,
    stored_own_settings,
)
from study.sca.planning.device_choice import device_and_byte
from study.sca.planning.experiment import Experiment, LookExperiment
from study.sca.planning.manifest import continued, data_sections, space_entry, strengths_in
from study.sca.planning.other_bytes import other_experiments
from study.sca.planning.plugins import Plugin, load_plugin
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.room import Room
from study.sca.planning.settings import FirstLookMode, Settings
from study.sca.planning.space import Space
from study.sca.planning.space_file import load_space
from study.sca.planning.targets import leakiest_byte, look_experiments, suggested_space
from study.sca.planning.widths import WidthExperiment, at_widest, is_second, with_sweep
from study.sca.records import SideChannelRun
from study.sca.rows import swept_space
from study.space_files import is_shipped
from study.training.weights import stored_weights

_LOOK_SKIPPED = Note(
    Topic.SAMPLES,
    "This dry run leaves out the first look, which takes minutes on traces this long. The study"
    " takes it, and may then prepare the traces, add attacks, and choose another --byte.",
)


@dataclass(frozen=True)
class Plan:
    """A checked study: its traces, its experiments, and what study.json will hold."""

    run: SideChannelRun
    settings: Settings
    data: StudyData
    experiments: tuple[Experiment, ...]
    others: tuple[Experiment, ...]
    """With --byte all, each space with each of the other key bytes."""
    found: tuple[LookExperiment, ...]
    """What the first look found, for the classical attacks."""
    manifest: Manifest
    """The content of study.json."""
    previous: Manifest
    """What study.json held when this was planned; empty for a new run."""
    modules: tuple[ModuleType, ...]
    """The user's own code that workers need."""
    too_large: Sequence[str] = ()
    """Per space, what to say of the models that do not fit into memory."""

    @property
    def screened(self) -> list[Experiment]:
        """The experiments that are no width sweeps."""
        return [each for each in self.experiments if not isinstance(each, WidthExperiment)]

    @property
    def all_experiments(self) -> tuple[Experiment, ...]:
        return *self.experiments, *self.others, *self.found


def make_plan(request: SideChannelRequest) -> Plan:
    run = SideChannelRun(request.folder)
    check_folder(run)
    stored = run.manifest()
    references = request.space or _stored_spaces(stored)
    given = _load_spaces(request, references) if references else ()
    stored_spaces = stored.get("spaces", {})
    labels = load_plugin("--labels", request.labels) if request.labels else None
    network = load_plugin("--network", request.network) if request.network else None
    # Recipes answer to --epochs themselves, whatever the run's other spaces train for.
    are_recipes = stored and given and all(space.epochs for space in given)
    for_run = replace(request, epochs=None) if are_recipes else request
    capture, spaces, targets, own_labels, too_large = (
        _simulated(for_run, stored, given, labels)
        if request.data is None
        else _measured(for_run, stored, given, labels, network.function if network else None)
    )
    owns = stored_own_settings(stored) | {s.name: own_settings(request, stored, s) for s in spaces}
    data, settings = capture.data, replace(capture.settings, **left_to_spaces(owns.values()))
    with reading(data.name):
        for each in targets:
            check_texts(data.stored, each)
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
        samples = data.measurements.profiling.samples
        plain = Experiment(space, each, data.preprocessing, samples, build, owns[space.name])
        if own:
            _try_network(plain, settings)
        for new in with_sweep(plain, request, stored):
            name, before = new.space.name, stored_spaces.get(new.space.name)
            experiment = replace(new, stored_strengths=strengths_in(before))
            placed = before["other_bytes"] if before else {}
            has_others = settings.whole_key and (placed or not is_second(experiment))
            rest = other_experiments(experiment, capture, placed) if has_others else []
            entries[name] = continued(
                name, before, space_entry(experiment, rest, settings, own, labels)
            )
            experiments.append(experiment)
            others += rest
    manifest = run.new_manifest(settings, "optuna", **data_sections(data), spaces=entries)
    manifest |= {"own_priors": True} if not stored or has_own_priors(stored) else {}
    modules = network.modules if network else ()
    found = tuple(look_experiments(data, experiments, own_labels))
    own_work = tuple(experiments), tuple(others), found
    return Plan(run, settings, data, *own_work, manifest, stored, modules, too_large)


def _load_spaces(request: SideChannelRequest, references: Sequence[str]) -> Sequence[Space]:
    spaces = [load_space(reference) for reference in references]
    custom = [space.name for space in spaces if space.network == CUSTOM]
    if custom and not request.network:
        raise InputError(f"Space {custom[0]} has a custom network. Give --network module:function.")
    if request.network and not custom:
        raise InputError('--network needs a space file with network = "custom".')
    return spaces


def _stored_spaces(stored: Manifest) -> list[str]:
    """Without --space, a run goes on with its own."""
    names = list(dict.fromkeys(map(swept_space, stored.get("spaces", ()))))
    if own := [name for name in names if not is_shipped(name)]:
        raise InputError(f"This run has the space {own[0]}. Give its file with --space.")
    return names


def _byte(request: SideChannelRequest, stored: Manifest, space: Space, usual: int | None) -> int:
    before = stored_entry(stored, space.name).get("byte")
    usual = space.leakage.default_byte if usual is None else usual
    return unchanged("--byte", request.studied_byte, before, usual)


class _Subject(NamedTuple):
    """The traces, and what each space attacks in them."""

    capture: Capture
    spaces: Sequence[Space]
    targets: Sequence[Target]
    own: Sequence[Target] = ()
    """The user's labels, for each part of the key."""
    too_large: Sequence[str] = ()


def _simulated(
    request: SideChannelRequest, stored: Manifest, spaces: Sequence[Space], labels: Plugin | None
) -> _Subject:
    device, byte = device_and_byte(spaces, request.studied_byte, stored)
    data, settings = simulated_data(request, stored, device, byte)
    known = [AesTarget(space.leakage, byte) for space in spaces]
    targets: Sequence[Target] = known
    if labels:
        fields = [data.stored.profiling.fields, data.stored.attack.fields]
        targets = [CustomTarget.probed(labels.function, each.byte, fields) for each in known]
    own = targets[:1] if labels else ()
    return _Subject(simulated_capture(request, stored, data, settings, own), spaces, targets, own)


def _measured(
    request: SideChannelRequest,
    stored: Manifest,
    spaces: Sequence[Space],
    labels: Plugin | None,
    network: CustomNetwork,
) -> _Subject:
    """Without `spaces`, the first look chooses one."""
    assert request.data is not None
    opened = open_study_data(request.data, request, stored, as_aes=not labels)
    fields = [group.fields for group in opened.source.groups]
    prepared_for, own = opened.public.byte if opened.public else None, []
    if labels:
        before = (each["byte"] for each in stored.get("spaces", {}).values())
        asked = request.studied_byte
        own = own_targets(labels.function, next(before, None) if asked is None else asked, fields)
    else:
        with reading(opened.source.name):
            for space in spaces:
                check_aes_fields(opened.uncut, AesTarget(space.leakage, 0))
            check_aes_fields(opened.source, any_target(fields[-1]))
            stored_byte, *_ = [labelled_byte(group) for group in opened.source.groups]
        prepared_for = stored_byte if prepared_for is None else prepared_for
    room = Room.of(request, stored, opened)
    will_look = not stored and request.first_look is not FirstLookMode.OFF
    if will_look and not labels:
        room.check_look()
    too_large = [room.check(at_widest(space, request), network) for space in spaces]
    if not spaces:
        room.check_any(_load_spaces(request, ["mlp_id"] if labels else ["mlp_id", "cnn_id"]))
    if skips_look := bool(will_look and request.dry_run and spaces and room.is_slow_to_look_at):
        request = replace(request, first_look=FirstLookMode.OFF)
    capture = ready_capture(request, stored, opened, own)
    look = capture.data.first_look
    shared = {name: values for name, values in fields[0].items() if name in fields[-1]}
    spaces = spaces or _load_spaces(request, [suggested_space(look, shared, bool(labels))])
    too_large = too_large or [room.check(space, network) for space in spaces]

    def target(space: Space) -> Target:
        found = leakiest_byte(CUSTOM_LEAKAGE if labels else space.leakage, look)
        usual = (each for each in (prepared_for, found, *(o.byte for o in own)) if each is not None)
        byte = _byte(request, stored, space, next(usual, None))
        if labels:
            return CustomTarget.probed(labels.function, byte, fields)
        return AesTarget(space.leakage, byte)

    targets, notes = list(map(target, spaces)), [] if labels else key_notes(opened.source)
    if prepared_for is not None and any(each.byte != prepared_for for each in targets):
        text = f"These traces were prepared for byte {prepared_for}, and may not cover another."
        notes.append(Note(Topic.KEY, text))
    attacked = [each.leakage for each in targets] + [
        k.leakage for k in ([*look.leaks, *look.all_leaks] if look else ())
    ]
    if opened.lacks_ciphertext and LAST_ROUND_KEY in map(secret_of, attacked):
        notes.append(COMPUTED_CIPHERTEXT)
    notes += [_LOOK_SKIPPED] if skips_look else []
    data = replace(capture.data, notes=(*capture.data.notes, *notes))
    return _Subject(replace(capture, data=data), spaces, targets, own, too_large)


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
