"""The options of run_study.py. Heavy imports wait until they are parsed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from study.cli import lists, trace_options
from study.cli.messages import reporting_errors
from study.engine.resources import Limits
from study.errors import InputError
from study.robustness.planning.request import RobustnessRequest
from study.robustness.terms import MOST_WIDTH, Norm
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import ProtocolName, Search

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _option(panel: str, text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=False, **limits)


_WHAT = "Either study"
_PROTOCOL = "Side channels: protocol"
_ATTACK = "Side channels: attacks"
_OWN = "Side channels: your own code"
_ROBUSTNESS = "Robustness"
_HARDWARE = "Hardware"


@app.command()
def run(
    context: typer.Context,
    space: Annotated[
        list[str],
        _option(
            _WHAT,
            "Side channels: mlp_hw, mlp_id, mlp_hd, cnn_hw, cnn_id, cnn_hd. Robustness: mnist_cnn,"
            " mnist_fc, cifar_resnet. Or a TOML file. Several: separate them with commas.",
        ),
    ],
    data: Annotated[
        Path | None,
        _option(
            _WHAT,
            "A file or folder of traces or images, or a public set such as ascad_variable. Without"
            " it: simulated traces and a short protocol, or the space's public images.",
        ),
    ] = None,
    byte: Annotated[
        str | None,
        _option(
            trace_options.PANEL,
            "The key byte, from 0. Default: that of the stored labels, else 2, or 11 for hd. With"
            " all, or 5,all, its best network goes on to the other bytes.",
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
    epochs: Annotated[
        int | None, _option(_WHAT, "Default: 200, or as a robustness space says.", min=1)
    ] = None,
    sizes: Annotated[
        str | None,
        _option(
            _PROTOCOL,
            "Profiling sizes, such as 5000,10000. Default: the quarters of the profiling traces.",
        ),
    ] = None,
    repeats: Annotated[
        int | None, _option(_WHAT, "Seeds per swept model or width. Default: 1.", min=1, max=100)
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
    cuda_graphs: Annotated[
        bool,
        typer.Option(
            "--cuda-graphs",
            help="On a GPU, replay each step as a CUDA graph. This has never run on one.",
            rich_help_panel=_PROTOCOL,
        ),
    ] = False,
    protocol: Annotated[
        ProtocolName | None,
        _option(_PROTOCOL, "paper: its score and gate, and no promotion. Default: standard."),
    ] = None,
    seed: Annotated[int | None, _option(_WHAT, "Default: 0.", min=0)] = None,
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
    widths: Annotated[
        str | None, _option(_ROBUSTNESS, "Such as 1,4,30. Default: the space's ten.")
    ] = None,
    attacks: Annotated[
        str | None,
        _option(_ROBUSTNESS, "pgd, or autoattack as well, which is far slower. Default: both."),
    ] = None,
    norm: Annotated[Norm | None, _option(_ROBUSTNESS, "Default: l2.", case_sensitive=False)] = None,
    budgets: Annotated[
        str | None,
        _option(
            _ROBUSTNESS, "On pixels from 0 to 1, such as 0.5,1 or 8/255. Default: the space's."
        ),
    ] = None,
    train_images: Annotated[
        int | None, _option(_ROBUSTNESS, "Default: the space's.", min=2)
    ] = None,
    test_images: Annotated[
        int | None, _option(_ROBUSTNESS, "Images to attack. Default: 1000.", min=10, max=100_000)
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
    """Find what networks show about a key (side channels), or what capacity does to robustness.

    Repeat a command to continue its run. More models, sizes, widths, repeats, remedies or attacks
    extend it.
    """
    with reporting_errors():
        limits = Limits.starting_now(workers, cpus_per_training, gpus_per_training, max_hours)
        spaces = tuple(name for each in space for name in lists.items("--space", each))
        out, data = out and out.expanduser(), data and data.expanduser()
        if _is_robustness(context, spaces):
            if budgets and "/" in budgets and not norm:
                raise InputError(
                    "Budgets such as 8/255 are usual under L∞. Give --norm linf, or l2."
                )
            images = RobustnessRequest(
                spaces,
                out,
                data,
                widths=lists.whole_numbers("--widths", widths, "1,4,30", MOST_WIDTH),
                attacks=lists.attacks(attacks),
                norm=norm,
                budgets=lists.budgets(budgets),
                train_images=train_images,
                test_images=test_images,
                epochs=epochs,
                repeats=repeats,
                seed=seed,
            )
            from study.robustness.study import RobustnessStudy

            plan: Any = partial(RobustnessStudy, images)
            folder = images.folder
        else:
            studied_byte, whole_key = lists.key_bytes(byte)
            request = SideChannelRequest(
                spaces,
                out,
                data,
                trace_options.read_options(window, average, key, attack_key, field, attack_data),
                byte=studied_byte,
                whole_key=whole_key,
                sizes=lists.whole_numbers("--sizes", sizes, "5000,10000"),
                attack_sets=attack_sets,
                attack_traces=attack_traces,
                models=models,
                epochs=epochs,
                seed=seed,
                repeats=repeats,
                remedies=None if remedies is None else lists.items("--remedies", remedies.lower()),
                protocol=protocol,
                search=search,
                prune=prune or None,
                network=network,
                labels=labels,
                cuda_graphs=cuda_graphs,
            )
            from study.sca.study import SideChannelStudy

            plan, folder = partial(SideChannelStudy, request), request.folder
        from study.runner.execution import execute

        raise typer.Exit(execute(plan, folder, limits, address, dry_run))


def _is_robustness(context: typer.Context, spaces: Sequence[str]) -> bool:
    """Refuses a mix of the two studies' spaces, and the other study's options."""
    from study.space_files import is_robustness_space, space_name

    kinds = set(map(is_robustness_space, spaces))
    if len(kinds) > 1:
        raise InputError("Side-channel and robustness spaces are two studies. Run them apart.")
    if len(set(map(space_name, spaces))) < len(spaces):
        raise InputError("Two of the spaces have the same name. Give each once, or rename a file.")
    (is_robustness,) = kinds
    for option in context.command.params:
        panel = getattr(option, "rich_help_panel", _WHAT)
        is_foreign = panel not in (_WHAT, _HARDWARE) and (panel == _ROBUSTNESS) != is_robustness
        value = context.params[option.name or ""]
        if is_foreign and value is not False and value not in (None, (), []):
            kind = "robustness" if is_robustness else "side-channel"
            raise InputError(f"{option.opts[0]} does not apply to {spaces[0]}, a {kind} space.")
    return is_robustness


def main() -> None:
    app()
