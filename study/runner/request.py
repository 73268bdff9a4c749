"""The options of either study. One that is None stays as the run has it, or takes its default."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from study.errors import InputError
from study.options import InMemory, Options, Panel, items
from study.records.manifest import MANIFEST, run_folder
from study.training.precision import Precision
from study.words import listed

_EITHER = Panel("Either study")
HARDWARE = Panel("Hardware")
SNAPSHOT_MINUTES = 3
MOST_WIDTH = 4096
_RUNS = Path("runs")
_SPACE_HELP = (
    "Side channels: the paper's mlp_hw, mlp_id, mlp_hd, cnn_hw, cnn_id, cnn_hd; modern_hw,"
    " modern_id, modern_hd; for masking, xor_id, xor_hw; the published zaid_ascad, zaid_aes_hd,"
    " wouters_ascad, wouters_desync, perin_ascad. Robustness: mnist_cnn,"
    " mnist_fc, cifar_resnet. Or a TOML file. Several: separate them with commas. With"
    " traces in --data it may be left out, and follows what leaks."
)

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
    """What the user asked for. Each study adds its own options."""

    space: tuple[str, ...] = _EITHER.option(items, "NAME,…", _SPACE_HELP, list[str])
    data: Path | InMemory | None = _EITHER.path(
        "A file or folder of traces or images, or a public set such as ascad_variable. Without"
        " it: simulated traces and a short protocol, or the space's public images."
    )
    out: Path | None = _EITHER.path("The run's folder. Default: under runs/.")
    dry_run: bool | None = _EITHER.switch("Print the plan and a measured time estimate, and stop.")
    epochs: int | None = _EITHER.number("Default: 200, or as the space says.", 1)
    widths: tuple[int, ...] | None = _EITHER.numbers(
        "Side channels: train the space's one configuration, or else the run's best, with so many"
        " neurons per layer. Robustness: in place of the space's.",
        "2,16,128",
        MOST_WIDTH,
    )
    repeats: int | None = _EITHER.number(
        "Seeds per swept model, or per width. Default: 1, or 3 per width.", 1, 100
    )
    seed: int | None = _EITHER.number("Default: 0.", 0)
    workers: int | None = HARDWARE.number("Trainings at a time. Default: as many as fit.", 1)
    gpus_per_training: float | None = HARDWARE.number(
        "A share of one GPU, or 0 for CPUs only. Default: up to 16 share one, by memory.",
        0,
        1,
        float,
    )
    cpus_per_training: float | None = HARDWARE.number(
        "To reserve. Default: 1.", 0.01, 10_000, float
    )
    max_hours: float | None = HARDWARE.number("Stop cleanly within this time.", 0, 10**6, float)
    snapshot_minutes: float | None = HARDWARE.number(
        f"Save each running training this often. Default: {SNAPSHOT_MINUTES}.", 0, 10**6, float
    )
    precision: Precision | None = HARDWARE.choice(
        Precision, "Of a GPU's training steps, for the whole run. Default: float32."
    )
    address: str | None = HARDWARE.option(
        _address, "HOST:PORT", "Join this Ray cluster (or auto) from one of its nodes."
    )
    inline: bool | None = HARDWARE.switch("Train in this process, one at a time, without Ray.")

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

    @property
    def kept_note(self) -> str:
        """Empty unless the run was found by options that are left out."""
        note = f"The options left out are as in {self.folder}. For a new run, give another --out."
        return note if self.folder != self.own_folder else ""

    def _parts(self) -> list[NamePart]:
        spaces = "+".join(Path(space).stem for space in self.space)
        return [spaces, data_stem(self.data), *self.name_parts()]

    @property
    def seed_part(self) -> NamePart:
        return name_part(self.seed, f"seed{self.seed}" if self.seed else "", r"seed\d+")


def data_stem(data: Path | InMemory | None) -> str | None:
    return data.resolve().stem if isinstance(data, Path) else data.name if data else None


def name_part(value: object, word: str, pattern: str) -> NamePart:
    """`word` stands for the option's value, and `pattern` matches the word of any value."""
    return re.compile(pattern) if value is None else word


def choice_part(value: str | None, unusual: str) -> NamePart:
    """Of an option with two values, only one shows in the folder's name."""
    return name_part(value, unusual if value == unusual else "", unusual)
