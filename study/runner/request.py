"""The options of either study. One that is None stays as the run has it, or takes its default."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from study.errors import InputError
from study.options import DATA, PATH, SWITCH, InMemory, Options, Parser, in_range, items, option
from study.records.manifest import MANIFEST, run_folder
from study.words import listed

_EITHER = "Either study"
HARDWARE = "Hardware"
_RUNS = Path("runs")

NamePart = str | re.Pattern[str] | None
"""Of a run's default folder: a word, a pattern for an option that was left out, or nothing."""


def _address(flag: str, value: Any) -> str:
    # To Ray, "local" means a new cluster with its unsafe defaults, and ray:// a remote driver.
    if not re.fullmatch(r"auto|[^/\s]+:\d+", str(value)):
        raise InputError(
            f"{flag} takes auto, or the head's HOST:PORT (usually port 6379), and got {value!r}."
            " From outside the cluster, use `ray job submit`."
        )
    return str(value)


@dataclass(frozen=True)
class Request(Options, ABC):
    space: tuple[str, ...] = option(
        _EITHER,
        Parser(items, "NAME,NAME…", list[str]),
        "Side channels: mlp_hw, mlp_id, mlp_hd, cnn_hw, cnn_id, cnn_hd. Robustness: mnist_cnn,"
        " mnist_fc, cifar_resnet. Or a TOML file. Several: separate them with commas.",
    )
    data: Path | InMemory | None = option(
        _EITHER,
        DATA,
        "A file or folder of traces or images, or a public set such as ascad_variable. Without"
        " it: simulated traces and a short protocol, or the space's public images.",
    )
    out: Path | None = option(_EITHER, PATH, "The run's folder. Default: under runs/.")
    dry_run: bool = option(
        _EITHER, SWITCH, "Print the plan and a measured time estimate, and stop.", False
    )
    epochs: int | None = option(
        _EITHER, in_range(int, 1), "Default: 200, or as a robustness space says."
    )
    repeats: int | None = option(
        _EITHER, in_range(int, 1, 100), "Seeds per swept model or width. Default: 1."
    )
    seed: int | None = option(_EITHER, in_range(int, 0), "Default: 0.")
    workers: int | None = option(
        HARDWARE, in_range(int, 1), "Trainings at a time. Default: as many as fit."
    )
    gpus_per_training: float | None = option(
        HARDWARE,
        in_range(float, 0, 1),
        "A share of one GPU, or 0 for CPUs only. Default: by memory.",
    )
    cpus_per_training: float | None = option(
        HARDWARE, in_range(float, 0.01, 10_000), "CPUs to reserve for each. Default: 1."
    )
    max_hours: float | None = option(
        HARDWARE, in_range(float, 0, 1_000_000), "Stop cleanly within this time."
    )
    address: str | None = option(
        HARDWARE,
        Parser(_address, "HOST:PORT"),
        "Join this Ray cluster (or auto) from one of its nodes.",
    )
    inline: bool = option(
        HARDWARE, SWITCH, "Train in this process, one at a time, without Ray.", False
    )

    kind: ClassVar[str]

    def __post_init__(self) -> None:
        if self.inline and (self.address or (self.workers or 1) > 1):
            raise InputError("--inline trains in this process. Leave out --address and --workers.")

    @abstractmethod
    def name_parts(self) -> list[NamePart]:
        """After the spaces and the data, so that studies which could not share a run are apart."""

    @property
    def own_folder(self) -> Path:
        return self.out or _RUNS / "-".join(p for p in self._parts() if p and isinstance(p, str))

    @cached_property
    def folder(self) -> Path:
        """Without --out, a command that only leaves options out continues the run that had them."""
        if self.out or run_folder(self.own_folder):
            return self.own_folder
        pattern = "".join(
            f"-{re.escape(part)}" if isinstance(part, str) else f"(-{part.pattern})?"
            for part in filter(None, self._parts())
        )
        runs = [path.parent for path in sorted(_RUNS.glob(f"*/{MANIFEST}"))]
        found = [folder for folder in runs if re.fullmatch(pattern, f"-{folder.name}")]
        if len(found) > 1:
            raise InputError(
                f"This could continue {listed(map(str, found))}, which differ in options that you"
                " left out. Name one with --out, or a new folder for a new run."
            )
        return found[0] if found else self.own_folder

    def _parts(self) -> list[NamePart]:
        spaces = "+".join(Path(space).stem for space in self.space)
        return [spaces, data_stem(self.data), *self.name_parts()]

    @property
    def seed_part(self) -> NamePart:
        return (
            re.compile(r"seed\d+")
            if self.seed is None
            else f"seed{self.seed}"
            if self.seed
            else None
        )


def data_stem(data: Path | InMemory | None) -> str | None:
    return data.resolve().stem if isinstance(data, Path) else data.name if data else None


def choice_part(given: str | None, unusual: str) -> NamePart:
    """Of an option with two values, only one shows in the folder's name."""
    return re.compile(unusual) if given is None else unusual if given == unusual else None
