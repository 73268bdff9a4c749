"""How much data this process may hold: a container or a batch job gets less than the machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from study.errors import InputError

_DATA_SHARE = 0.7
_PROCESS_BYTES = 1_500_000_000
"""What Ray, the driver and one worker need beside the data."""

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class Memory(NamedTuple):
    """A place to hold things, and how messages speak of it."""

    free: float
    """Bytes, beside the processes themselves."""
    name: str
    more: str = ""
    """How to get more, as a sentence with a space before it."""


def own_memory() -> Memory:
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min([machine, *_limits()])
    if limit == machine:
        return Memory(limit - _PROCESS_BYTES, f"this machine's {limit / 1e9:.1f} GB of memory")
    return Memory(
        limit - _PROCESS_BYTES,
        f"the {limit / 1e9:.1f} GB that this container or job is limited to",
        " Or raise the limit (docker run --memory, sbatch --mem).",
    )


def room_for_data(memory: Memory) -> float:
    return min(_DATA_SHARE * (memory.free + _PROCESS_BYTES), memory.free)


def check_fits(data_bytes: int, what: str, fix: str) -> None:
    """`what` is a plural, such as "its traces", and `fix` says how to make them smaller."""
    memory = own_memory()
    if data_bytes <= (room := room_for_data(memory)):
        return
    if room <= 0:
        raise InputError(
            f"a study needs over {_PROCESS_BYTES / 1e9:.1f} GB, which is more than {memory.name}."
            f" Use a larger machine.{memory.more}"
        )
    raise InputError(
        f"{what} take {data_bytes / 1e9:.2f} GB, and {room / 1e9:.2f} GB fit into {memory.name}."
        f" {fix}{memory.more}"
    )


def _limits() -> Iterator[int]:
    """Of every control group that this process is in: Docker's is the top one, Slurm's lower."""
    groups = {Path()}
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers in ("", "memory"):
                own = Path(name.lstrip("/"))
                groups |= {own, *own.parents}
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other cgroup version's, or "max"
                yield int((_CGROUPS / file).read_text())
