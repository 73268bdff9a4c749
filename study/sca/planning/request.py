"""The options of a side-channel study."""

from dataclasses import dataclass
from typing import Any

from study.errors import InputError
from study.options import Panel, as_text, items
from study.runner.request import NamePart, Request, choice_part, data_stem, name_part
from study.sca.planning.plugins import Plugin
from study.sca.planning.settings import FirstLookMode, ProtocolName, Search, Slips
from study.sca.tweaks import TWEAKS
from study.traces.options import TRACES, PreparationOptions
from study.training.regularizers import REGULARIZERS

REMEDIES = (*REGULARIZERS, TWEAKS)
_PROTOCOL = Panel("Side channels: protocol")
_ATTACKS = Panel("Side channels: attacks")
_OWN = Panel("Side channels: your own code")


_BYTE_HELP = (
    "The key byte, from 0. Default: that of the stored labels, else the one that leaks most. With"
    " all, or 5,all, its best network goes on to the other bytes."
)


def _key_bytes(flag: str, value: Any) -> tuple[int | None, bool]:
    """The byte to study, and whether the others follow.

    >>> [_key_bytes("--byte", each) for each in (5, "all", "5,all")]
    [(5, False), (None, True), (5, True)]
    """
    words = items(flag, as_text(value).lower())
    numbers = [word for word in words if word != "all"]
    if len(numbers) > 1 or not set(numbers) <= set(map(str, range(16))):
        raise InputError(f"{flag} takes one number from 0 to 15, all, or both, and got {value!r}.")
    return int(numbers[0]) if numbers else None, "all" in words


def option_text(value: object) -> str | None:
    """A choice or a band, as it is typed."""
    if isinstance(value, tuple):
        return ":".join(f"{each:g}" for each in value)
    return None if value is None else str(value)


def _code(flag: str, value: Any) -> str | Plugin:
    return value if isinstance(value, Plugin) else str(value)


@dataclass(frozen=True)
class SideChannelRequest(PreparationOptions, Request):
    kind = "side-channel"

    byte: tuple[int | None, bool] | None = TRACES.option(_key_bytes, "N|all", _BYTE_HELP)
    first_look: FirstLookMode | None = TRACES.choice(
        FirstLookMode,
        "off: attack only the space's target, on the traces as they are. Default: on.",
    )
    slips: Slips | None = TRACES.choice(
        Slips, "keep: pair each trace with its own row's texts, whatever they show. Default: mend."
    )
    models: int | None = _PROTOCOL.number("Models to screen per space. Default: 500.", 1, 100_000)
    sizes: tuple[int, ...] | None = _PROTOCOL.numbers(
        "Traces to profile with. Default: the quarters of those that there are.", "5000,10000"
    )
    remedies: tuple[str, ...] | None = _PROTOCOL.names(
        "remedy",
        (*REMEDIES, "all", "none"),
        f"all, none, or any of {', '.join(REMEDIES)}. Default: dropout,tweaks.",
    )
    search: Search | None = _PROTOCOL.choice(Search, "How models are found. Default: random.")
    prune: bool | None = _PROTOCOL.switch(
        "With optuna: give up the weaker half of the models halfway."
    )
    protocol: ProtocolName | None = _PROTOCOL.choice(
        ProtocolName, "paper: its score, gate and raw traces, and no promotion. Default: standard."
    )
    attack_sets: int | None = _ATTACKS.number("Disjoint. Default: 10, or fewer.", 1, 1000)
    attack_traces: int | None = _ATTACKS.number(
        "Per attack. Default: 5000, or half a smaller set.", 1
    )
    network: str | Plugin | None = _OWN.option(
        _code, "MODULE:FUNCTION", "Builds a custom space's network."
    )
    cuda_graphs: bool | None = _OWN.switch(
        "On a GPU, replay the steps of --network as a CUDA graph too, as all others are."
    )
    labels: str | Plugin | None = _OWN.option(
        _code, "MODULE:FUNCTION", "Labels the traces, in place of the space's leakage model."
    )

    @property
    def studied_byte(self) -> int | None:
        return self.byte[0] if self.byte else None

    @property
    def whole_key(self) -> bool:
        return bool(self.byte and self.byte[1])

    def name_parts(self) -> list[NamePart]:
        spans = "and".join(f"{start}to{stop or 'end'}" for start, stop in self.window or ())
        labels = self.labels.name if isinstance(self.labels, Plugin) else self.labels
        return [
            data_stem(self.attack_data),
            name_part(self.window, f"from{spans}", r"from(\d+to\d+and)*\d+to(\d+|end)"),
            name_part(self.studied_byte, f"byte{self.studied_byte}", r"byte\d+"),
            self.seed_part,
            labels and labels.rpartition(":")[2],
            choice_part(self.search, Search.OPTUNA.value),
            choice_part(self.protocol, ProtocolName.PAPER.value),
        ]
