"""The commands of analyze.py. Heavy imports wait until the options are parsed."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.messages import make_console, reporting_errors
from study.errors import InputError
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


@app.callback()
def _commands() -> None:
    """Analyse saved runs, and write simulated traces."""


@app.command()
def simulate(
    file: Annotated[Path, typer.Argument(help="The HDF5 file to create.")],
    device: Annotated[
        Device, typer.Option(help="masked suits hw and id spaces, hardware suits hd.")
    ] = Device.MASKED,
    profiling: Annotated[
        int, typer.Option(min=1, help="Profiling traces, with random keys.")
    ] = 20_000,
    attack: Annotated[int, typer.Option(min=1, help="Attack traces, with one key.")] = 10_000,
    samples: Annotated[int, typer.Option(min=8, max=100_000, help="Samples per trace.")] = 16,
    noise: Annotated[
        float | None,
        typer.Option(
            min=0, max=1e6, help="In bits of Hamming weight. Default: 0.3 masked, 12 hardware."
        ),
    ] = None,
    byte: Annotated[
        int | None,
        typer.Option(
            min=0, max=15, help="The key byte that leaks. Default: 2 masked, 11 hardware."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write simulated traces as ASCAD-style HDF5."""
    from study.traces import hdf5

    with reporting_errors():
        if file.exists() or not file.parent.is_dir():
            raise InputError(f"{file} exists already, or its folder does not. Give another name.")
        leakage = Leakage.ID if device is Device.MASKED else Leakage.HD
        target = AesTarget(leakage, leakage.default_byte if byte is None else byte)
        noise = device.default_noise if noise is None else noise
        source = Simulator(device, target.byte, noise, samples, seed).source(profiling, attack)
        hdf5.write(file, source, lambda group: target.true_labels(group.fields))
        make_console().print(
            f"Wrote {profiling:,} + {attack:,} traces. Study them with: python run_study.py "
            f"--space mlp_{leakage} --data {file} --byte {target.byte}"
        )


def main() -> None:
    app()
