"""`analyze.py simulate`."""

import math
from enum import StrEnum
from pathlib import Path

from typer import Argument, Option

from study.cli.messages import make_console, reporting_errors
from study.commands import command
from study.errors import InputError, unknown_name
from study.sca.leakage import AesTarget, Leakage, swap_texts
from study.sca.simulator import Device, Simulator
from study.sca.unmasked_device import Keys, UnmaskedDevice

_UNMASKED, _CAPTURE = "The unmasked device", "The capture"
_NO_LEAK = "none"


class DeviceName(StrEnum):
    MASKED = "masked"
    HARDWARE = "hardware"
    SOFTWARE = "software"
    BITWISE = "bitwise"
    UNMASKED = "unmasked"


_LABELS = {
    DeviceName.MASKED: Leakage.ID,
    DeviceName.HARDWARE: Leakage.HD,
    DeviceName.BITWISE: Leakage.ID,
}


@reporting_errors()
def simulate(
    file: Path = Argument(help="The HDF5 file to create."),
    device: DeviceName = Option(
        DeviceName.MASKED,
        help="masked, software and bitwise suit hw and id spaces, hardware suits hd, and unmasked"
        " leaks what you say.",
    ),
    profiling: int = Option(20_000, min=1, help="Profiling traces."),
    attack: int = Option(10_000, min=1, help="Attack traces, with one key."),
    samples: int | None = Option(
        None,
        min=8,
        max=100_000,
        help="Samples per trace. Default: 16 masked and hardware, 200 unmasked, else 32.",
    ),
    noise: float | None = Option(
        None,
        min=0,
        max=1e6,
        help="In bits of Hamming weight. Default: 0.3 masked, 12 hardware, 1.5 software, 0.5"
        " bitwise, 2 unmasked.",
    ),
    byte: int | None = Option(
        None, min=0, max=15, help="The key byte that leaks. Default: 2, and 11 for hd."
    ),
    seed: int = Option(0, min=0),
    leakage: str | None = Option(
        None,
        help=f"What leaks: {', '.join(each for each in Leakage if each.is_weight)} or {_NO_LEAK}. "
        "Default: hw, and last_hw with --decrypt.",
        rich_help_panel=_UNMASKED,
    ),
    all_bytes: bool = Option(
        False, "--all-bytes", help="All 16 bytes leak.", rich_help_panel=_UNMASKED
    ),
    key_bits: int | None = Option(
        None, help="128, 192 or 256. Default: 128.", rich_help_panel=_UNMASKED
    ),
    keys: Keys | None = Option(
        None,
        help="One key, another for profiling, or a fresh one per profiling trace. Default: one.",
        rich_help_panel=_UNMASKED,
    ),
    decrypt: bool = Option(
        False, "--decrypt", help="The input is the ciphertext.", rich_help_panel=_UNMASKED
    ),
    jitter: int = Option(
        0, min=0, help="Move each trace by up to ± so many samples.", rich_help_panel=_CAPTURE
    ),
    delays: int = Option(
        0, min=0, help="Idle for up to so many samples, at three places.", rich_help_panel=_CAPTURE
    ),
    offset_step: float = Option(
        0, min=-1e6, max=1e6, help="Add this to the attack traces.", rich_help_panel=_CAPTURE
    ),
    fixed_text: bool = Option(
        False,
        "--fixed-text",
        help="Half of the traces share a plaintext, for TVLA.",
        rich_help_panel=_CAPTURE,
    ),
) -> None:
    """Write simulated traces as ASCAD-style HDF5."""
    from study.sca.simulation import Simulation
    from study.traces.formats import hdf5

    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file} exists already, or its folder does not. Give another name.")
    target = _target(device, leakage, decrypt, byte)
    usual: Simulator | UnmaskedDevice
    if device is DeviceName.UNMASKED:
        usual, study_options = UnmaskedDevice(), ["--data", file]
    elif all_bytes or decrypt or (leakage, key_bits, keys) != (None, None, None):
        raise InputError(
            "--leakage, --all-bytes, --key-bits, --keys and --decrypt need --device unmasked."
        )
    else:
        usual = Simulator.usual(Device(device), target.byte)
        study_options = ["--space", f"mlp_{target.leakage}", "--data", file, "--byte", target.byte]
    if not math.isfinite((noise or 0) + offset_step):
        raise InputError("--noise and --offset-step take numbers.")
    simulation = Simulation(
        device=device.value,
        byte=target.byte,
        noise=usual.noise if noise is None else noise,
        samples=samples or usual.samples,
        seed=seed,
        leakage=None if leakage == _NO_LEAK else target.leakage,
        all_bytes=all_bytes,
        key_bits=UnmaskedDevice.key_bits if key_bits is None else key_bits,
        keys=keys or UnmaskedDevice.keys,
        decrypts=decrypt,
        jitter=jitter,
        delays=delays,
        offset_step=offset_step,
        fixed_text=fixed_text,
    )
    in_cipher_names = swap_texts if decrypt else dict
    hdf5.write(
        file,
        simulation.source(profiling, attack),
        lambda group: target.true_labels(in_cipher_names(group.fields)),
        simulation.model_dump_json(),
    )
    study = command("run_study.py", *study_options)
    make_console().print(f"Wrote {profiling:,} + {attack:,} traces. Study them with: {study}")


def _target(device: DeviceName, name: str | None, decrypt: bool, byte: int | None) -> AesTarget:
    """What the file's labels are."""
    if name in (None, _NO_LEAK):
        leakage = _LABELS.get(device, Leakage.LAST_HW if decrypt else Leakage.HW)
    elif name in list(Leakage):
        leakage = Leakage(name)
    else:
        raise InputError(
            f"--leakage: {unknown_name('leakage', name, [*map(str, Leakage), _NO_LEAK])}"
        )
    return AesTarget(leakage, leakage.default_byte if byte is None else byte)
