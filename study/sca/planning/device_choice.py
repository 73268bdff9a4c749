"""Which simulated device a study without --data attacks."""

from collections.abc import Sequence
from typing import Any

from study.commands import command
from study.errors import InputError
from study.records.continuation import unchanged
from study.records.migration import Manifest
from study.sca.leakage import Leakage
from study.sca.planning.space import Space
from study.sca.simulator import Device


def stored_simulator(stored: Manifest) -> dict[str, Any]:
    """The fields of the run's `Simulator`. A new run has none."""
    if stored and not stored["data"]["simulator"]:
        raise InputError(f"--data was {stored['data']['name']} in this run. Give it again.")
    return dict(stored["data"]["simulator"]) if stored else {}


def device_and_byte(
    spaces: Sequence[Space], asked_byte: int | None, stored: Manifest
) -> tuple[Device, int]:
    """A run keeps both, whichever spaces join it."""
    before, leakages = stored_simulator(stored), {space.leakage for space in spaces}
    if unknown := leakages - {Leakage.HW, Leakage.ID, Leakage.HD}:
        simulate = command("analyze.py", "simulate", "FILE", "--device", "unmasked")
        raise InputError(f"{min(unknown)} labels need --data. `{simulate}` makes such traces.")
    device = Device(before["device"]) if before else _suited_to(spaces)
    if any((each is Leakage.HD) != (device is Device.HARDWARE) for each in leakages):
        raise InputError("hd spaces need another simulated device than hw and id. Run them apart.")
    return device, unchanged("--byte", asked_byte, before.get("byte"), min(leakages).default_byte)


def _suited_to(spaces: Sequence[Space]) -> Device:
    if any(space.leakage is Leakage.HD for space in spaces):
        return Device.HARDWARE
    if any(space.network == "xor" for space in spaces):
        return Device.MASKED
    # From a few hundred traces of a weight, too few random CNNs learn the 256 values.
    if any(space.network == "cnn" and space.leakage is Leakage.ID for space in spaces):
        return Device.BITWISE
    return Device.SOFTWARE
