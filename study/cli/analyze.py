"""The commands of analyze.py. Heavy imports wait until the options are parsed."""

from pathlib import Path

import typer
from typer import Argument, Option

from study.cli.messages import reporting_errors, typer_option
from study.cli.simulate import simulate
from study.errors import InputError
from study.sca.leakage import Leakage
from study.sca.metrics.scores import Score
from study.sca.planning.request import SideChannelRequest
from study.traces.options import PreparationOptions, ReadOptions

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


@app.callback()
def _commands() -> None:
    """Report on saved runs, attack unknown keys, and look into or simulate traces."""


_JSON = Option(False, "--json", help="Print JSON instead.")


@app.command()
@reporting_errors()
def report(
    sources: list[Path] = Argument(
        metavar="RUN_OR_TABLE...", help="Run folders, or CSV or Parquet tables."
    ),
    out: Path | None = Option(None, help="Default: a single run's report/, else ./report."),
    score: Score | None = Option(None, help="posterior is the paper's view. Default: likelihood."),
    under_fit: float | None = Option(None, help="Under-parameterized below it. Default: 1/3."),
    over_fit: float | None = Option(None, help="Over-parameterized from this fit. Default: 0.9."),
    over_ratio: float | None = Option(
        None, min=0, help="And from this many parameters per trace. Default: 2."
    ),
) -> None:
    """Rebuild the report from saved tables: no traces, torch or Ray."""
    from study.cli.report_view import show_report

    thresholds = {"under_fit": under_fit, "over_fit": over_fit, "over_ratio": over_ratio}
    given = {name: value for name, value in thresholds.items() if value is not None}
    show_report(sources, out, score, given)


@app.command()
@reporting_errors()
def traces(
    file: Path = Argument(help="A trace file or folder, or a public set's name."),
    window: str | None = typer_option("window"),
    average: str | None = typer_option("average"),
    key: str | None = typer_option("key"),
    attack_key: str | None = typer_option("attack_key"),
    field: list[str] | None = typer_option("field"),
    align: str | None = typer_option("align"),
    level: str | None = typer_option("level"),
    filter: str | None = typer_option("filter"),
    slips: str | None = typer_option("slips"),
    labels: str | None = typer_option("labels"),
    plot: Path | None = Option(None, help="A .png or .pdf. Default: under runs/."),
    as_json: bool = _JSON,
) -> None:
    """Show what a file holds and where it leaks, and give the command that studies it."""
    from study.cli.survey_view import show_traces

    if plot and (plot.suffix not in (".png", ".pdf") or plot.is_dir()):
        raise InputError(f"--plot takes a .png or .pdf file, and got {plot}.")
    reading = {"window": window, "average": average, "key": key, "attack_key": attack_key}
    steps = {"align": align, "level": level, "filter": filter, "slips": slips}
    request = SideChannelRequest.of(**reading, **steps, field=field, labels=labels)
    show_traces(file.expanduser(), request, plot, as_json)


@app.command()
@reporting_errors()
def attack(
    run: Path | None = Argument(None, help="A run's folder. Without one: a correlation attack."),
    data: Path = Option(help="Traces of one key, which need not be known."),
    plaintext: str | None = Option(
        None, metavar="HEX", help="To verify the key, if the file lacks a text."
    ),
    ciphertext: str | None = Option(None, metavar="HEX", help="That plaintext's ciphertext."),
    network: str | None = Option(None, help="As given to the study."),
    labels: str | None = Option(None, help="Your own labels. With a run, as given to its study."),
    window: str | None = Option(
        None,
        metavar="START:STOP,…",
        help="Read only these samples. With a run, START: says where the study's traces would"
        " start in traces of another length.",
    ),
    average: str | None = typer_option("average"),
    align: str | None = typer_option("align"),
    level: str | None = typer_option("level"),
    band: str | None = typer_option("filter"),
    field: list[str] | None = typer_option("field"),
    as_json: bool = _JSON,
) -> None:
    """Find an unknown key: by correlation, or with a run's best models."""
    from study.attack.new_traces import attack_file
    from study.attack.unknown_file import given_pair
    from study.attack.without_run import attack_by_correlation
    from study.cli.attack_view import show_attack

    steps = {"average": average, "align": align, "level": level, "filter": band}
    options = PreparationOptions.of(window=window, field=field, **steps)
    data, pair = data.expanduser(), given_pair(plaintext, ciphertext)
    if run is None:
        if network:
            raise InputError("--network needs a run. Name its folder, or leave --network out.")
        found = attack_by_correlation(data, options, pair, labels)
    elif given := [name for name, value in steps.items() if value is not None]:
        raise InputError(f"A run's models prepare traces as its study did: leave out --{given[0]}.")
    else:
        found = attack_file(run.expanduser(), data, options, pair, network, labels)
    show_attack(found, data.name, as_json)


@app.command()
@reporting_errors()
def rank(
    predictions: Path = Option(help="A .npy of probabilities or logits, a row per attack trace."),
    data: Path = Option(help="The traces' file, for their texts and key."),
    leakage: Leakage | None = Option(None, help="Of the classes. Default: id, for 256 of them."),
    byte: int | None = Option(
        None, min=0, max=15, help="Default: that of the stored labels, else 2, or 11 for hd."
    ),
    attack_sets: int | None = Option(
        None, min=1, max=1000, help="Default: 10, fewer on a small file."
    ),
    attack_traces: int | None = Option(
        None, min=1, help="Per attack. Default: 5000, or half a smaller set."
    ),
    seed: int = Option(0, min=0, help="Of the attacks' draws."),
    key: str | None = typer_option("key"),
    attack_key: str | None = typer_option("attack_key"),
    field: list[str] | None = typer_option("field"),
    as_json: bool = _JSON,
) -> None:
    """Score another framework's outputs: guessing entropy, success rate and traces needed."""
    from study.attack.predictions import score_predictions
    from study.cli.rank_view import show_rank

    options = ReadOptions.of(key=key, attack_key=attack_key, field=field)
    files = predictions.expanduser(), data.expanduser()
    scored = score_predictions(*files, options, leakage, byte, attack_sets, attack_traces, seed)
    show_rank(scored, as_json)


app.command()(simulate)


def main() -> None:
    app()
