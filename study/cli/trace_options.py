"""The options for reading traces, which both scripts take."""

from pathlib import Path
from typing import Annotated

import typer

from study.sca.intake.options import ReadOptions, parse_choices, parse_key, parse_window

PANEL = "Traces"

Window = Annotated[
    str | None,
    typer.Option(
        metavar="START:STOP", help="Read only these samples, STOP excluded.", rich_help_panel=PANEL
    ),
]
Average = Annotated[
    int | None,
    typer.Option(min=1, help="Average this many samples into one.", rich_help_panel=PANEL),
]
Key = Annotated[
    str | None,
    typer.Option(
        metavar="HEX", help="The master key, for a file that has none.", rich_help_panel=PANEL
    ),
]
AttackKey = Annotated[
    str | None,
    typer.Option(
        metavar="HEX", help="The same, for separate attack traces.", rich_help_panel=PANEL
    ),
]
Field = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Which array is the traces, plaintext, ciphertext or key. Repeatable.",
        rich_help_panel=PANEL,
    ),
]


def read_options(
    window: str | None,
    average: int | None,
    key: str | None,
    attack_key: str | None,
    field: list[str] | None,
    attack_data: Path | None = None,
) -> ReadOptions:
    return ReadOptions(
        attack_data and attack_data.expanduser(),
        parse_window(window),
        average,
        parse_key("--key", key),
        parse_key("--attack-key", attack_key),
        parse_choices(field),
    )
