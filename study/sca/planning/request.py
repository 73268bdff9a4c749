"""The options of a side-channel study."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from study.errors import InputError
from study.options import (
    SWITCH,
    Parser,
    as_text,
    choice,
    in_range,
    items,
    names,
    option,
    whole_numbers,
)
from study.runner.request import NamePart, Request, choice_part, data_stem
from study.sca.planning.plugins import Plugin
from study.sca.planning.settings import ProtocolName, Search
from study.sca.tweaks import TWEAKS
from study.traces.options import PANEL, ReadOptions
from study.training.regularizers import REGULARIZERS

REMEDIES = (*REGULARIZERS, TWEAKS)
_PROTOCOL = "Side channels: protocol"
_ATTACKS = "Side channels: attacks"
_OWN = "Side channels: your own code"
_CODE = Parser(
    lambda _, value: value if isinstance(value, Plugin) else str(value), "MODULE:FUNCTION"
)


class KeyBytes(NamedTuple):
    studied: int | None = None
    whole_key: bool = False
    """Whether the others follow."""


def _key_bytes(flag: str, value: Any) -> KeyBytes:
    """
    >>> [tuple(_key_bytes("--byte", each)) for each in (5, "all", "5,all")]
    [(5, False), (None, True), (5, True)]
    """
    words = items(flag, as_text(value).lower())
    numbers = [word for word in words if word != "all"]
    if len(numbers) > 1 or not set(numbers) <= set(map(str, range(16))):
        raise InputError(f"{flag} takes one number from 0 to 15, all, or both, and got {value!r}.")
    return KeyBytes(int(numbers[0]) if numbers else None, "all" in words)


@dataclass(frozen=True)
class SideChannelRequest(ReadOptions, Request):
    kind = "side-channel"

    byte: KeyBytes = option(
        PANEL,
        Parser(_key_bytes, "N|all"),
        "The key byte, from 0. Default: that of the stored labels, else 2, or 11 for hd. With"
        " all, or 5,all, its best network goes on to the other bytes.",
        KeyBytes(),
    )
    models: int | None = option(
        _PROTOCOL, in_range(int, 1, 100_000), "Models to screen per space. Default: 500."
    )
    sizes: tuple[int, ...] | None = option(
        _PROTOCOL,
        whole_numbers("5000,10000"),
        "Profiling sizes, such as 5000,10000. Default: the quarters of the profiling traces.",
    )
    remedies: tuple[str, ...] | None = option(
        _PROTOCOL,
        names("remedy", (*REMEDIES, "all", "none")),
        f"all, none, or any of {', '.join(REMEDIES)}. Default: dropout,tweaks.",
    )
    search: Search | None = option(
        _PROTOCOL, choice(Search), "How models are found. Default: random."
    )
    prune: bool | None = option(
        _PROTOCOL, SWITCH, "With optuna: give up the weaker half of the models halfway."
    )
    cuda_graphs: bool = option(
        _PROTOCOL,
        SWITCH,
        "On a GPU, replay each step as a CUDA graph. This has never run on one.",
        False,
    )
    protocol: ProtocolName | None = option(
        _PROTOCOL,
        choice(ProtocolName),
        "paper: its score and gate, and no promotion. Default: standard.",
    )
    attack_sets: int | None = option(
        _ATTACKS,
        in_range(int, 1, 1000),
        "Disjoint attack sets. Default: 10, fewer on a small file.",
    )
    attack_traces: int | None = option(
        _ATTACKS, in_range(int, 1), "Traces per attack. Default: 5000, or half a smaller set."
    )
    network: str | Plugin | None = option(_OWN, _CODE, "Builds the network of a custom space.")
    labels: str | Plugin | None = option(
        _OWN, _CODE, "Labels the traces, in place of the space's leakage model."
    )

    def name_parts(self) -> list[NamePart]:
        window, byte = self.window, self.byte.studied
        labels = self.labels.name if isinstance(self.labels, Plugin) else self.labels
        return [
            data_stem(self.attack_data),
            f"from{window[0]}to{window[1] or 'end'}"
            if window
            else re.compile(r"from\d+to(\d+|end)"),
            re.compile(r"byte\d+") if byte is None else f"byte{byte}",
            self.seed_part,
            labels and labels.rpartition(":")[2],
            choice_part(self.search, Search.OPTUNA.value),
            choice_part(self.protocol, ProtocolName.PAPER.value),
        ]
