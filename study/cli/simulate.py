"""`analyze.py simulate`."""

from pathlib import Path

from typer import Argument, Option

from study.cli.messages import make_console, reporting_errors
from study.commands import command
from study.errors import InputError
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator


@reporting_errors()
def simulate(
    file: Path = Argument(help="The HDF5 file to create."),
    device: Device = Option(
        Device.MASKED, help="masked suits hw and id spaces, hardware suits hd."
    ),
    profiling: int = Option(20_000, min=1, help="Profiling traces, with random keys."),
    attack: int = Option(10_000, min=1, help="Attack traces, with one key."),
    samples: int = Option(16, min=8, max=100_000, help="Samples per trace."),
    noise: float | None = Option(
        None, min=0, max=1e6, help="In bits of Hamming weight. Default: 0.3 masked, 12 hardware."
    ),
    byte: int | None = Option(
        None, min=0, max=15, help="The key byte that leaks. Default: 2 masked, 11 hardware."
    ),
    seed: int = Option(0, min=0),
) -> None:
    """Write simulated traces as ASCAD-style HDF5."""
    from study.traces.formats import hdf5

    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file} exists already, or its folder does not. Give another name.")
    leakage = Leakage.ID if device is Device.MASKED else Leakage.HD
    target = AesTarget(leakage, leakage.default_byte if byte is None else byte)
    noise = device.default_noise if noise is None else noise
    source = Simulator(device, target.byte, noise, samples, seed).source(profiling, attack)
    hdf5.write(file, source, lambda group: target.true_labels(group.fields))
    study = command(
        "run_study.py", "--space", f"mlp_{leakage}", "--data", file, "--byte", target.byte
    )
    make_console().print(f"Wrote {profiling:,} + {attack:,} traces. Study them with: {study}")
