"""The content of study.json, and whether a run can go on from what it holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from study.records.continuation import check_same_space, incomparable
from study.records.fingerprints import fingerprint
from study.records.migration import FORMAT_VERSION
from study.sca.custom_target import CustomTarget
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment
from study.sca.planning.plugins import Plugin
from study.sca.planning.settings import Settings
from study.sca.records import SideChannelRun
from study.traces.preprocessing.pipeline import Preprocessing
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
        "network": space.network,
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
        "other_bytes": {str(each.target.byte): _steps(each.preprocessing) for each in others},
        "remedies": {
            name: {"strength": strength, "fingerprint": fingerprint([name, strength])}
            for name, strength in strengths.items()
        },
    }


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

    check_same_space(name, flat(stored), flat(entry))
    return entry


def make_manifest(
    settings: Settings, data: StudyData, spaces: Mapping[str, Any], versions: Mapping[str, str]
) -> dict[str, Any]:
    measurements = data.measurements
    return {
        "format_version": FORMAT_VERSION,
        "kind": SideChannelRun.kind,
        "settings": dataclasses.asdict(settings),
        "data": {
            "name": data.name,
            "simulated": data.simulated,
            "from_file": data.simulator is None,
            "simulator": data.simulator,
            "samples": measurements.profiling.samples,
            **_steps(data.preprocessing),
            "second_device": data.second_device,
            "notes": [note.text for note in data.notes],
            "average": data.preprocessing.average,
            "dtype": measurements.profiling.dtype.name,
            "fingerprint": data.fingerprint,
        },
        "split": {
            "attack_start": data.attack_start,
            "by_input": data.by_input,
            "profiling_available": data.profiling_available,
            **dataclasses.asdict(measurements.sets),
        },
        "spaces": spaces,
        "versions": versions,
    }


def _steps(preprocessing: Preprocessing) -> dict[str, Any]:
    return {"window": preprocessing.window, "preprocessing": preprocessing.plain()}
