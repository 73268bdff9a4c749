"""Settings for a new run, and for one that goes on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.records.continuation import keeping, unchanged
from study.records.migration import Manifest
from study.sca.planning.request import REMEDIES, SideChannelRequest
from study.sca.planning.settings import ProtocolName, Search, Settings
from study.sca.planning.space import Space
from study.sca.rows import width_space
from study.sca.simulator import Device
from study.sca.tweaks import TWEAKS

_SMALLEST_SIZE = 10


@dataclass(frozen=True)
class Defaults:
    models: int
    epochs: int
    remedies: tuple[str, ...] = ("dropout", TWEAKS)


@dataclass(frozen=True, kw_only=True)
class ShortProtocol(Defaults):
    """For simulated traces: minutes on two cores."""

    models: int = 16
    sizes: tuple[int, ...]
    attack_sets: int = 4
    attack_traces: int


PAPER = Defaults(models=500, epochs=200)
_MANY_TRACES = ShortProtocol(epochs=4, sizes=(12_000, 16_000, 20_000), attack_traces=1_000)
SHORT = {
    Device.MASKED: _MANY_TRACES,
    Device.HARDWARE: _MANY_TRACES,
    # Few traces and many epochs, so that some networks memorise them.
    Device.SOFTWARE: ShortProtocol(epochs=20, sizes=(300, 600, 1_200), attack_traces=500),
    Device.BITWISE: ShortProtocol(epochs=40, sizes=(200, 400, 800), attack_traces=250),
}


def quarters(count: int) -> tuple[int, ...]:
    """The default sizes on a user's file.

    >>> quarters(200_000), quarters(750)
    ((50000, 100000, 150000, 200000), (187, 375, 562, 750))
    """
    smaller = {size for part in (1, 2, 3) if (size := count * part // 4) >= _SMALLEST_SIZE}
    return tuple(sorted({*smaller, count}))


def resolve_settings(
    request: SideChannelRequest, manifest: Manifest, defaults: Defaults, usual: Sequence[int]
) -> Settings:
    """Models, sizes, repeats, remedies and bytes only grow. `usual` are the default sizes."""
    # A search that joins a run of presets must not get their single model.
    unset = left_to_spaces(stored_own_settings(manifest).values())
    stored = {name: v for name, v in manifest.get("settings", {}).items() if name not in unset}
    kept = keeping(request, stored)
    sizes = sorted({*stored.get("sizes", ()), *(request.sizes or ())} or usual)
    asked = request.remedies or ()
    remedies = {*stored.get("remedies", ()), *(REMEDIES if "all" in asked else asked)}
    if not stored and request.remedies is None:
        remedies = set(defaults.remedies)
    settings = Settings(
        seed=kept("seed", 0),
        models=max(stored.get("models", 0), request.models or 0) or defaults.models,
        epochs=kept("epochs", defaults.epochs),
        sizes=tuple(sizes),
        screen_size=stored.get("screen_size", sizes[0]),
        repeats=max(stored.get("repeats", 1), request.repeats or 1),
        remedies=tuple(name for name in REMEDIES if name in remedies),
        protocol=ProtocolName(kept("protocol", ProtocolName.STANDARD)),
        search=Search(kept("search", Search.RANDOM)),
        prune=kept("prune", False),
        whole_key=request.whole_key or stored.get("whole_key", False),
    )
    if settings.prune and settings.search is not Search.OPTUNA:
        raise InputError("--prune needs --search optuna: a random sample is only fair in full.")
    if settings.protocol is ProtocolName.PAPER and settings.search is not Search.RANDOM:
        raise InputError("--protocol paper draws models at random. Leave out --search optuna.")
    if sizes[0] < _SMALLEST_SIZE:
        raise InputError(
            f"A profiling size of {sizes[0]} is too small to train on. Give --sizes of "
            f"{_SMALLEST_SIZE} or more, in whole numbers without separators: 5000,10000."
        )
    return settings


def own_settings(request: SideChannelRequest, manifest: Manifest, space: Space) -> dict[str, int]:
    """Unless options say otherwise, a recipe has its epochs, and one configuration one model."""
    before, own = stored_entry(manifest, space.name), {}
    stored = before.get("own_settings", {})
    if space.epochs:
        own["epochs"] = unchanged("--epochs", request.epochs, stored.get("epochs"), space.epochs)
    # An older run of such a space goes on with the run's number.
    if space.is_one_model and (not before or "models" in stored):
        own["models"] = max(stored.get("models", 1), request.models or 1)
    return own


def stored_entry(manifest: Manifest, space: str) -> Mapping[str, Any]:
    """What study.json has on a space, or else on its width sweep. Empty if it is new."""
    entries = manifest.get("spaces", {})
    return dict(entries.get(space) or entries.get(width_space(space), {}))


def stored_own_settings(manifest: Manifest) -> dict[str, Mapping[str, int]]:
    """By space."""
    return {name: each.get("own_settings", {}) for name, each in manifest.get("spaces", {}).items()}


def left_to_spaces(owns: Collection[Mapping[str, int]]) -> dict[str, Any]:
    """The settings that every space of a run has for itself. The run records the largest."""
    names = set.intersection(*map(set, owns)) if owns else ()
    return {name: max(own[name] for own in owns) for name in names}
