"""The content of study.json, and whether a run can go on from what it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from study.errors import InputError
from study.records.continuation import check_same_space, incomparable
from study.records.fingerprints import fingerprint
from study.records.rows import picked
from study.sca.custom_target import CustomTarget
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment
from study.sca.planning.plugins import Plugin
from study.sca.planning.settings import Settings
from study.sca.planning.widths import WidthExperiment, width_key
from study.sca.variants import remedy_of, strength_text
from study.traces.preprocessing.pipeline import Preprocessing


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
        "labels": None,
    }
    definition |= {"epochs": space.epochs} if space.epochs else {}
    if isinstance(target, CustomTarget):
        definition["labels"] = fingerprint(target.probed_hypotheses[-256:].tolist())
    sweep = {}
    if isinstance(experiment, WidthExperiment):
        sweep = {
            "widths": list(experiment.widths),
            "width_of": width_key(space),
            "seeds": experiment.settings(settings).repeats,
        }
    regularizers = experiment.regularizers(settings.remedies)
    strengths = {variant: each.strength for variant, each in regularizers.items()}
    return {
        **definition,
        **sweep,
        **({"own_settings": dict(experiment.own_settings)} if experiment.own_settings else {}),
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
        recipe = {"epochs": each.get("epochs")}
        return {**picked(each, "network", "leakage"), **recipe, **each["ranges"]}

    check_same_space(name, flat(stored), flat(entry))
    _check_strengths_kept(name, strengths_in(stored), strengths_in(entry))
    return entry


def strengths_in(entry: Mapping[str, Any] | None) -> dict[str, float | None]:
    """By variant."""
    remedies = entry["remedies"] if entry else {}
    return {variant: each["strength"] for variant, each in remedies.items()}


def _check_strengths_kept(space: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    for remedy in sorted({remedy_of(variant) for variant, _ in before.items() - now.items()}):
        old, new = (
            [strength for variant, strength in each.items() if remedy_of(variant) == remedy]
            for each in (before, now)
        )
        both = _written(sorted({*old, *new} - {None}))
        raise InputError(
            f"remedies.{remedy} of space {space} is {_written(old)} in this run, and is now"
            f" {_written(new)}. A run can only gain strengths: write {remedy} = {both} under"
            " [remedies], or give another --out."
        )


def _written(strengths: Sequence[float | None]) -> str:
    """As in a space file."""
    text = ", ".join(strength_text(each) for each in strengths if each is not None)
    return f"[{text}]" if len(strengths) > 1 else text or "not set"


def data_sections(data: StudyData) -> dict[str, Any]:
    traces, sets = data.measurements.profiling, data.stored.sets
    own = picked(vars(data), "name", "simulated", "simulator", "second_device", "fingerprint")
    own |= {"from_file": data.simulator is None, "notes": [note.text for note in data.notes]}
    own |= {**_steps(data.preprocessing), "average": data.preprocessing.average}
    own |= {"samples": traces.samples, "dtype": traces.dtype.name}
    split = picked(vars(data), "attack_start", "by_input", "profiling_available")
    sections = {"data": own | dict(data.handling), "split": split | asdict(sets)}
    return sections | ({"first_look": data.first_look.plain()} if data.first_look else {})


def _steps(preprocessing: Preprocessing) -> dict[str, Any]:
    several = {"windows": preprocessing.windows} if len(preprocessing.windows) > 1 else {}
    return {"window": preprocessing.window, **several, "preprocessing": preprocessing.plain()}
