"""From a request to everything that a robustness study needs, before Ray starts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from study.errors import InputError, reading
from study.options import InMemory, flag
from study.records.continuation import (
    check_same_data,
    check_same_space,
    keeping,
    unchanged,
)
from study.records.migration import Manifest
from study.records.writer import check_folder
from study.robustness.design import Design
from study.robustness.images.loading import ImageSplit, open_images
from study.robustness.images.source import ImageSource
from study.robustness.networks import SMALLEST_SIDE
from study.robustness.planning.request import RobustnessRequest
from study.robustness.planning.space import WidthSpace, load_width_space
from study.robustness.records import RobustnessRun
from study.robustness.terms import DEFAULT_REPEATS, FEWEST_AUTOATTACK_CLASSES, AttackName, Norm
from study.space_files import space_name


@dataclass(frozen=True)
class Settings:
    seed: int
    repeats: int
    attacks: tuple[AttackName, ...]


@dataclass(frozen=True)
class Experiment:
    """A space, fitted to its images."""

    name: str
    design: Design
    widths: tuple[int, ...]
    images: ImageSplit
    data_name: str
    notes: tuple[str, ...]

    @property
    def input_shape(self) -> tuple[int, ...]:
        channels, *sides = self.images.train.pixels.shape[1:]
        return (channels, *(self.design.crop or side for side in sides))


@dataclass(frozen=True)
class Plan:
    run: RobustnessRun
    settings: Settings
    experiments: tuple[Experiment, ...]
    manifest: Manifest
    previous: Manifest
    """What study.json held when this was planned; empty for a new run."""


def make_plan(request: RobustnessRequest) -> Plan:
    run = RobustnessRun(request.folder)
    check_folder(run)
    stored = run.manifest()
    settings = _settings(request, stored.get("settings", {}))
    spaces = {space_name(each): load_width_space(each) for each in request.space}
    public = cache(open_images)
    given = request.data and open_images(request.data)
    entries, data = dict(stored.get("spaces", {})), dict(stored.get("data", {}))
    experiments = []
    for name, space in spaces.items():
        source = given or public(Path(space.data))
        path = Path(request.data.name) if isinstance(request.data, InMemory) else request.data
        experiment = _experiment(
            name, space, request, entries.get(name, {}), source, path or Path(space.data)
        )
        _check(experiment, settings, data.get(name))
        experiments.append(experiment)
        own = {"widths": experiment.widths, "file": space.model_dump(mode="json")}
        entries[name] = asdict(experiment.design) | own
        data[name] = {
            "name": experiment.data_name,
            "shape": experiment.input_shape,
            "class_names": experiment.images.class_names,
            "notes": data.get(name, {}).get("notes", experiment.notes),
            "fingerprint": experiment.images.fingerprint,
        }
    manifest = run.new_manifest(settings, "pyautoattack", data=data, spaces=entries)
    return Plan(run, settings, tuple(experiments), manifest, stored)


def _settings(request: RobustnessRequest, stored: Mapping[str, Any]) -> Settings:
    """Repeats and attacks only grow. PGD is always among them: the indicators need its path."""
    asked = {*stored.get("attacks", ()), *(request.attacks or ())} or set(AttackName)
    return Settings(
        keeping(request, stored)("seed", 0),
        max(stored.get("repeats", 0), request.repeats or 0) or DEFAULT_REPEATS,
        tuple(name for name in AttackName if name in asked or name is AttackName.PGD),
    )


def _experiment(
    name: str,
    space: WidthSpace,
    request: RobustnessRequest,
    stored: Mapping[str, Any],
    source: ImageSource,
    path: Path,
) -> Experiment:
    kept, notes = keeping(request, stored), []

    def count(key: str, available: int) -> int:
        """A default shrinks to what there is. What the user asks for never does."""
        wanted: int = kept(key, min(getattr(space, key), available))
        noun, usual = key.replace("_", " "), getattr(space, key)
        if not 0 < wanted <= available:
            raise InputError(
                f"it has {max(available, 0):,} {noun} to give, and {wanted or 1:,} are needed."
                f" Lower {flag(key)}."
            )
        if getattr(request, key) is None and wanted < usual:
            notes.append(f"Only {wanted:,} {noun}, where the space has {usual:,}.")
        return wanted

    with reading(str(path)):
        if source.test is None:
            spare = len(source.train) - 1 if request.test_images else len(source.train) // 4
            tested = count("test_images", stored.get("test_images", spare))
            train, test = source.train[:-tested], source.train[-tested:]
        else:
            train, test = source.train, source.test[: count("test_images", len(source.test))]
        images = ImageSplit.of(train[: count("train_images", len(train))], test)
    norm = Norm(kept("norm", Norm.L2))
    own_budgets = space.l2_budgets if norm is Norm.L2 else space.linf_budgets
    asked_budgets = request.budgets and sorted(set(request.budgets))
    budgets = unchanged("--budgets", asked_budgets, stored.get("budgets"), sorted(set(own_budgets)))
    design = Design(
        space.network,
        kept("epochs", space.epochs),
        space.batch_size,
        space.learning_rate,
        space.crop or None,
        len(images.train),
        len(images.test),
        norm,
        tuple(budgets),
    )
    written = space.model_dump(mode="json")
    before = stored.get("file", written)
    check_same_space(name, before | {"widths": None}, written | {"widths": None})
    added = set(space.widths) - set(before["widths"])
    widths = {*stored.get("widths", ()), *(request.widths or ()), *added} or space.widths
    data_name = path.resolve().name
    return Experiment(name, design, tuple(sorted(set(widths))), images, data_name, tuple(notes))


def _check(
    experiment: Experiment, settings: Settings, stored_data: Mapping[str, Any] | None
) -> None:
    design, images = experiment.design, experiment.images
    check_same_data(stored_data, "images", experiment.data_name, images.fingerprint)
    side = min(images.train.pixels.shape[2:])
    if not SMALLEST_SIDE <= (design.crop or side) <= side:
        raise InputError(
            f"The images' shorter side is {side} pixels, and space {experiment.name} has crop ="
            f" {design.crop or 0}. A side needs {SMALLEST_SIDE} or more, and no fewer than the crop"
            " (0 for none)."
        )
    if design.norm is Norm.LINF and design.budgets[-1] > 1:
        raise InputError("Pixels run from 0 to 1, so an L∞ budget is at most 1. Write 8/255 for 8.")
    classes = len(images.class_names)
    if AttackName.AUTOATTACK in settings.attacks and classes < FEWEST_AUTOATTACK_CLASSES:
        raise InputError(
            f"AutoAttack needs {FEWEST_AUTOATTACK_CLASSES} classes, and {experiment.data_name} has"
            f" {classes}. Give --attacks pgd."
        )
