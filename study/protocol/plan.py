"""From a request to everything that a study needs, with every mistake found before Ray starts."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from study.errors import InputError
from study.protocol.data import StudyData, measured_data, simulated_data
from study.protocol.defaults import incomparable, unchanged
from study.protocol.plugins import Plugin, load_plugin
from study.protocol.request import StudyRequest
from study.protocol.settings import Settings
from study.protocol.subject import Subject
from study.records.fingerprints import fingerprint, package_versions
from study.records.run import FORMAT_VERSION, Run
from study.records.writer import check_folder
from study.sca.custom_target import CustomTarget
from study.sca.leakage import AesTarget, Target
from study.sca.soundness import check_aes_fields, check_texts
from study.spaces.files import load_space
from study.spaces.space import Network, Space
from study.traces.formats import open_traces, reading
from study.training.regularizers import REGULARIZERS

KIND = "side-channel"


@dataclass(frozen=True)
class Plan:
    run: Run
    settings: Settings
    data: StudyData
    subjects: tuple[Subject, ...]
    manifest: Mapping[str, Any]
    """The content of study.json."""
    previous: Mapping[str, Any]
    """What study.json held when this was planned; empty for a new run."""
    modules: tuple[ModuleType, ...]
    """The user's own code that workers need."""


def make_plan(request: StudyRequest) -> Plan:
    run = Run(request.folder)
    check_folder(run)
    stored = run.manifest() if run.exists() else {}
    spaces = _load_spaces(request)
    stored_spaces = stored.get("spaces", {})
    aes_targets = [
        _aes_target(space, request, stored_spaces.get(space.name, {})) for space in spaces
    ]
    targets: list[Target] = list(aes_targets)
    labels = load_plugin("--labels", request.labels) if request.labels else None
    if request.data is None:
        data, settings = simulated_data(request, stored, aes_targets)
        groups = [data.measurements.profiling, data.measurements.attack]
    else:
        source = open_traces(request.data)
        groups = source.groups
        with reading(str(request.data)):
            for target in [] if labels else aes_targets:
                check_aes_fields(source, target)
        data, settings = measured_data(request, stored, source)
    if labels:
        fields = [group.fields for group in groups]
        targets = [CustomTarget(labels.function, target.byte, fields) for target in targets]
    with reading(data.name):
        for each in targets:
            check_texts(data.measurements, each)
    network = load_plugin("--network", request.network) if request.network else None
    # Spaces that this request leaves out fall behind if it extends the run.
    is_extended = fingerprint(dataclasses.asdict(settings)) != fingerprint(stored.get("settings"))
    entries = {
        name: {**entry, "finished_rows": None if is_extended else entry["finished_rows"]}
        for name, entry in stored_spaces.items()
    }
    subjects = []
    for space, each in zip(spaces, targets, strict=True):
        own = network if space.network is Network.CUSTOM else None
        subject = Subject(
            space, each, data.measurements.profiling.samples, own.function if own else None
        )
        if own:
            _try_network(subject, settings)
        entry = _space_entry(subject, settings, data, own)
        entries[space.name] = _continued(space.name, stored_spaces.get(space.name), entry)
        subjects.append(subject)
    manifest = _manifest(settings, data, entries, stored.get("versions") or package_versions())
    modules = network.modules if network else ()
    return Plan(run, settings, data, tuple(subjects), manifest, stored, modules)


def _load_spaces(request: StudyRequest) -> Sequence[Space]:
    spaces = [load_space(reference) for reference in request.spaces]
    if len({space.name for space in spaces}) < len(spaces):
        raise InputError("Two of the spaces have the same name. Give each once, or rename a file.")
    custom = [space.name for space in spaces if space.network is Network.CUSTOM]
    if custom and not request.network:
        raise InputError(f"Space {custom[0]} has a custom network. Give --network module:function.")
    if request.network and not custom:
        raise InputError('--network needs a space file with network = "custom".')
    return spaces


def _aes_target(space: Space, request: StudyRequest, stored: Mapping[str, Any]) -> AesTarget:
    byte = unchanged("--byte", request.byte, stored.get("byte"), space.leakage.default_byte)
    return AesTarget(space.leakage, byte)


def _try_network(subject: Subject, settings: Settings) -> None:
    drawn = subject.space.draw_random(settings.seed, 0)
    wanted = (2, subject.target.classes)
    try:
        network = subject.configuration(drawn, 1).build(subject.samples, subject.target.classes)
        shape = tuple(network(torch.zeros(2, subject.samples)).shape)
    except Exception as error:
        raise InputError(
            f"--network raised {error!r}. It is called as function(samples, classes, **custom), "
            "and returns a torch module from (batch, samples) to (batch, classes)."
        ) from error
    if shape != wanted:
        raise InputError(
            f"--network must give logits shaped {wanted} for two traces, and gave {shape}."
        )


def _space_entry(
    subject: Subject, settings: Settings, data: StudyData, network: Plugin | None
) -> dict[str, Any]:
    space, target = subject.space, subject.target
    definition = {
        "network": space.network.value,
        "leakage": str(target.leakage),
        "byte": target.byte,
        "ranges": dict(space.ranges),
        "network_code": network and network.fingerprint,
        "labels": fingerprint(target.probed_hypotheses[-256:].tolist())
        if isinstance(target, CustomTarget)
        else None,
    }
    strengths = {
        name: subject.regularizer(name).strength
        for name in settings.remedies
        if name in REGULARIZERS
    }
    return {
        **definition,
        "fingerprint": fingerprint(definition),
        "finished_rows": None,
        "key_byte": data.measurements.attack_key_byte(target),
        "remedies": {
            name: {"strength": strength, "fingerprint": fingerprint([name, strength])}
            for name, strength in strengths.items()
        },
    }


def _continued(
    name: str, stored: Mapping[str, Any] | None, entry: dict[str, Any]
) -> dict[str, Any]:
    """The space's entry, if it agrees with the stored one."""
    if stored is None:
        return entry
    for key, option in (("labels", "--labels"), ("network_code", "The code of --network")):
        if stored[key] != entry[key]:
            raise incomparable(f"{option} differs from what this run was made with")

    def flat(each: Mapping[str, Any]) -> dict[str, Any]:
        strengths = {
            f"remedies.{key}": each["remedies"][key]["strength"] for key in stored["remedies"]
        }
        return {
            "network": each["network"],
            "leakage": each["leakage"],
            **each["ranges"],
            **strengths,
        }

    before, now = flat(stored), flat(entry)
    for key in before | now:
        if before.get(key) != now.get(key):
            raise incomparable(
                f"{key} of space {name} is {before.get(key)} in this run, and is now {now.get(key)}"
            )
    return entry


def _manifest(
    settings: Settings, data: StudyData, spaces: Mapping[str, Any], versions: Mapping[str, str]
) -> dict[str, Any]:
    measurements = data.measurements
    return {
        "format_version": FORMAT_VERSION,
        "kind": KIND,
        "settings": dataclasses.asdict(settings),
        "data": {
            "name": data.name,
            "simulated": data.simulated,
            "samples": measurements.profiling.samples,
            "dtype": measurements.profiling.dtype.name,
            "fingerprint": data.fingerprint,
        },
        "split": {"attack_start": data.attack_start, **dataclasses.asdict(measurements.sets)},
        "spaces": spaces,
        "versions": versions,
    }
