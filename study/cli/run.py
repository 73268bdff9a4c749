"""The options of run_study.py. Heavy imports wait until they are parsed."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from study.cli import trace_options
from study.cli.messages import reporting_errors
from study.engine.resources import Limits
from study.errors import InputError
from study.intake.options import ReadOptions, parse_choices, parse_key, parse_window
from study.protocol.request import StudyRequest
from study.protocol.settings import ProtocolName, Search

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _option(panel: str, text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=False, **limits)


_WHAT, _PROTOCOL, _ATTACK, _OWN, _HARDWARE = (
    "Study",
    "Protocol",
    "Attacks",
    "Your own code",
    "Hardware",
)


@app.command()
def run(
    space: Annotated[
        list[str],
        _option(
            _WHAT,
            "mlp_hw, mlp_id, mlp_hd, cnn_hw, cnn_id, cnn_hd or a TOML file. "
            "Several: separate them with commas.",
        ),
    ],
    data: Annotated[
        Path | None,
        _option(
            _WHAT,
            "A trace file or folder, or a public set such as ascad_variable. Without it: simulated"
            " traces and a short protocol.",
        ),
    ] = None,
    byte: Annotated[
        int | None,
        _option(
            _WHAT,
            "The key byte, from 0. Default: that of the stored labels, else 2, or 11 for hd.",
            min=0,
            max=15,
        ),
    ] = None,
    out: Annotated[Path | None, _option(_WHAT, "The run's folder. Default: under runs/.")] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print the plan and a measured time estimate, and stop.",
            rich_help_panel=_WHAT,
        ),
    ] = False,
    attack_data: Annotated[
        Path | None, _option(trace_options.PANEL, "Attack traces from a second device.")
    ] = None,
    window: trace_options.Window = None,
    average: trace_options.Average = None,
    key: trace_options.Key = None,
    attack_key: trace_options.AttackKey = None,
    field: trace_options.Field = None,
    models: Annotated[
        int | None,
        _option(_PROTOCOL, "Models to screen per space. Default: 500.", min=1, max=100_000),
    ] = None,
    epochs: Annotated[int | None, _option(_PROTOCOL, "Default: 200.", min=1)] = None,
    sizes: Annotated[
        str | None,
        _option(
            _PROTOCOL,
            "Profiling sizes, such as 5000,10000. Default: the quarters of the profiling traces.",
        ),
    ] = None,
    repeats: Annotated[
        int | None, _option(_PROTOCOL, "Seeds per swept model. Default: 1.", min=1, max=100)
    ] = None,
    remedies: Annotated[
        str | None,
        _option(
            _PROTOCOL,
            "all, none, or any of dropout, l1, l2, batch_norm, label_smoothing, "
            "input_noise, random_shift, early_stopping, tweaks. Default: dropout,tweaks.",
        ),
    ] = None,
    search: Annotated[
        Search | None, _option(_PROTOCOL, "How models are found. Default: random.")
    ] = None,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune",
            help="With optuna: give up the weaker half of the models halfway.",
            rich_help_panel=_PROTOCOL,
        ),
    ] = False,
    protocol: Annotated[
        ProtocolName | None,
        _option(_PROTOCOL, "paper: its score and gate, and no promotion. Default: standard."),
    ] = None,
    seed: Annotated[int | None, _option(_PROTOCOL, "Default: 0.", min=0)] = None,
    attack_sets: Annotated[
        int | None,
        _option(
            _ATTACK, "Disjoint attack sets. Default: 10, fewer on a small file.", min=1, max=1000
        ),
    ] = None,
    attack_traces: Annotated[
        int | None,
        _option(_ATTACK, "Traces per attack. Default: 5000, or half a smaller set.", min=1),
    ] = None,
    network: Annotated[
        str | None, _option(_OWN, "module:function that builds the network of a custom space.")
    ] = None,
    labels: Annotated[
        str | None,
        _option(_OWN, "module:function that labels traces, in place of the space's leakage model."),
    ] = None,
    workers: Annotated[
        int | None, _option(_HARDWARE, "Trainings at a time. Default: as many as fit.", min=1)
    ] = None,
    gpus_per_training: Annotated[
        float | None,
        _option(
            _HARDWARE, "A share of one GPU, or 0 for CPUs only. Default: by memory.", min=0, max=1
        ),
    ] = None,
    cpus_per_training: Annotated[
        float | None,
        _option(_HARDWARE, "CPUs to reserve for each. Default: 1.", min=0.01, max=10_000),
    ] = None,
    max_hours: Annotated[
        float | None, _option(_HARDWARE, "Stop cleanly within this time.", min=0, max=1e6)
    ] = None,
    address: Annotated[
        str | None,
        _option(_HARDWARE, "Join this Ray cluster (HOST:PORT, or auto) from one of its nodes."),
    ] = None,
) -> None:
    """Train random networks at growing profiling sizes, and say what they show about the key.

    Repeat a command to continue its run. More models, sizes, repeats or remedies extend it.
    """
    with reporting_errors():
        request = StudyRequest(
            spaces=tuple(name for each in space for name in _items("--space", each)),
            out=out and out.expanduser(),
            data=data and data.expanduser(),
            reading=ReadOptions(
                attack_data and attack_data.expanduser(),
                parse_window(window),
                average,
                parse_key("--key", key),
                parse_key("--attack-key", attack_key),
                parse_choices(field),
            ),
            byte=byte,
            sizes=None if sizes is None else _sizes(sizes),
            attack_sets=attack_sets,
            attack_traces=attack_traces,
            models=models,
            epochs=epochs,
            seed=seed,
            repeats=repeats,
            remedies=None if remedies is None else _items("--remedies", remedies.lower()),
            protocol=protocol,
            search=search,
            prune=prune or None,
            network=network,
            labels=labels,
        )
        limits = Limits.starting_now(workers, cpus_per_training, gpus_per_training, max_hours)
        from study.cli.execution import execute

        raise typer.Exit(execute(request, limits, address, dry_run))


def _items(option: str, text: str) -> tuple[str, ...]:
    if items := tuple(filter(None, map(str.strip, text.split(",")))):
        return items
    raise InputError(f"{option} is empty. Give it a value, or leave it out.")


def _sizes(text: str) -> tuple[int, ...]:
    items = _items("--sizes", text)
    if not all(re.fullmatch(r"[1-9][0-9_]*[0-9]|[1-9]", item) for item in items):
        raise InputError(
            "--sizes takes whole numbers without thousands separators, such as 5000,10000, "
            f"and got {text!r}."
        )
    return tuple(int(item.replace("_", "")) for item in items)


def main() -> None:
    app()
