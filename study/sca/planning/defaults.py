"""Settings for a new run, and for one that goes on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.records.continuation import unchanged
from study.sca.planning.request import REMEDIES, SideChannelRequest
from study.sca.planning.settings import ProtocolName, Search, Settings
from study.sca.tweaks import TWEAKS

SMALLEST_SIZE = 10


@dataclass(frozen=True)
class Defaults:
    models: int
    epochs: int
    remedies: tuple[str, ...] = ("dropout", TWEAKS)


PAPER = Defaults(models=500, epochs=200)
SHORT = Defaults(models=16, epochs=4)
"""For simulated traces, with the sizes and sets below: minutes on two cores."""
SHORT_SIZES = (12_000, 16_000, 20_000)
SHORT_SETS = 4
SHORT_ATTACK_TRACES = 1_000


def quarters(count: int) -> tuple[int, ...]:
    """The default sizes on a user's file.

    >>> quarters(200_000), quarters(750)
    ((50000, 100000, 150000, 200000), (187, 375, 562, 750))
    """
    return tuple(
        sorted(
            {
                count * part // 4
                for part in range(1, 5)
                if part == 4 or count * part // 4 >= SMALLEST_SIZE
            }
        )
    )


def resolve_settings(
    request: SideChannelRequest,
    stored: Mapping[str, Any],
    defaults: Defaults,
    default_sizes: Sequence[int],
) -> Settings:
    """Models, sizes, repeats, remedies and bytes only grow. `stored` is empty for a new run."""
    sizes = sorted({*stored.get("sizes", ()), *(request.sizes or ())} or default_sizes)
    asked = request.remedies or ()
    remedies = {*stored.get("remedies", ()), *(REMEDIES if "all" in asked else asked)}
    if not stored and request.remedies is None:
        remedies = set(defaults.remedies)
    settings = Settings(
        seed=unchanged("--seed", request.seed, stored.get("seed"), 0),
        models=max(stored.get("models", 0), request.models or 0) or defaults.models,
        epochs=unchanged("--epochs", request.epochs, stored.get("epochs"), defaults.epochs),
        sizes=tuple(sizes),
        screen_size=stored.get("screen_size", sizes[0]),
        repeats=max(stored.get("repeats", 1), request.repeats or 1),
        remedies=tuple(name for name in REMEDIES if name in remedies),
        protocol=ProtocolName(
            unchanged("--protocol", request.protocol, stored.get("protocol"), ProtocolName.STANDARD)
        ),
        search=Search(unchanged("--search", request.search, stored.get("search"), Search.RANDOM)),
        prune=unchanged("--prune", request.prune, stored.get("prune"), False),
        whole_key=request.byte.whole_key or stored.get("whole_key", False),
    )
    if settings.prune and settings.search is not Search.OPTUNA:
        raise InputError("--prune needs --search optuna: a random sample is only fair in full.")
    if settings.protocol is ProtocolName.PAPER and settings.search is not Search.RANDOM:
        raise InputError("--protocol paper draws models at random. Leave out --search optuna.")
    return settings
