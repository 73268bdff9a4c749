"""The content of study.json, and whether a run can go on from what it holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from study.records.continuation import incomparable
from study.records.fingerprints import fingerprint
from study.records.run import FORMAT_VERSION, Kind
from study.sca.custom_target import CustomTarget
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment
from study.sca.planning.plugins import Plugin
from study.sca.planning.settings import Settings
from study.training.regularizers import REGULARIZERS


def space_entry(
    experiment: Experiment,
    others: Sequence[Experiment],
    settings: Settings,
    network: Plugin | None,
    labels: Plugin | None,
) -> dict[str, Any]:
    space, target = experiment.space, experiment.target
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
        name: experiment.regularizer(name).strength
        for name in settings.remedies
        if name in REGULARIZERS
    }
    return {
        **definition,
        "fingerprint": fingerprint(definition),
        "labels_code": labels and labels.fingerprint,
        "finished_rows": None,
        "other_bytes": {str(each.target.byte): {"window": each.window} for each in others},
        "remedies": {
            name: {"strength": strength, "fingerprint": fingerprint([name, strength])}
            for name, strength in strengths.items()
        },
    }


def without_key_bytes(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A space's entry, without what release 0.1.0 stored of the key."""
    kept = {name: value for name, value in entry.items() if name != "key_byte"}
    others = {byte: {"window": each["window"]} for byte, each in entry["other_bytes"].items()}
    return kept | {"other_bytes": others}


def continued(name: str, stored: Mapping[str, Any] | None, entry: dict[str, Any]) -> dict[str, Any]:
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


def make_manifest(
    settings: Settings, data: StudyData, spaces: Mapping[str, Any], versions: Mapping[str, str]
) -> dict[str, Any]:
    measurements = data.measurements
    return {
        "format_version": FORMAT_VERSION,
        "kind": Kind.SIDE_CHANNEL,
        "settings": dataclasses.asdict(settings),
        "data": {
            "name": data.name,
            "simulated": data.simulated,
            "from_file": data.from_file,
            "samples": measurements.profiling.samples,
            "window": data.window,
            "second_device": data.second_device,
            "notes": data.notes,
            "average": data.average,
            "dtype": measurements.profiling.dtype.name,
            "fingerprint": data.fingerprint,
        },
        "split": {
            "attack_start": data.attack_start,
            "by_input": data.by_input,
            **dataclasses.asdict(measurements.sets),
        },
        "spaces": spaces,
        "versions": versions,
    }
