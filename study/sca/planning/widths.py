"""A width sweep, for --widths: a space of its own, in which a model's number is its width."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from study.errors import InputError
from study.records.migration import Manifest
from study.sca.planning.experiment import Experiment
from study.sca.planning.request import SideChannelRequest
from study.sca.planning.settings import Settings
from study.sca.planning.space import Space
from study.sca.rows import width_space

_SEEDS = 3
"""With fewer, a peak can hardly be told from seed noise."""


@dataclass(frozen=True, kw_only=True)
class WidthExperiment(Experiment):
    widths: tuple[int, ...]
    seeds: int
    """At least so many, whatever the run's other spaces have."""
    is_screened: bool
    """Whether the run also screens the space itself. One with a single configuration need not."""

    def settings(self, of_run: Settings) -> Settings:
        return replace(super().settings(of_run), repeats=max(self.seeds, of_run.repeats))

    def at_width(self, drawn: Mapping[str, Any], width: int) -> dict[str, Any]:
        return {**drawn, width_key(self.space): width}


def is_second(experiment: Experiment) -> bool:
    """Whether it is a sweep whose own space has the classical attacks and the other bytes."""
    return isinstance(experiment, WidthExperiment) and experiment.is_screened


def width_key(space: Space) -> str:
    """The hyperparameter that a sweep sets."""
    if "neurons" in space.ranges and max(space.ranges.get("dense_layers", [1])):
        return "neurons"
    if "width" in space.ranges:
        return "width"
    raise InputError(
        f"--widths sets the neurons of each hidden dense layer, or `width` under [custom]. Space"
        f" {space.name} has neither."
    )


def at_widest(space: Space, request: SideChannelRequest) -> Space:
    """A single configuration as large as this command trains it."""
    if not (request.widths and space.is_one_model):
        return space
    return replace(space, ranges={**space.ranges, width_key(space): [max(request.widths)]})


def with_sweep(
    experiment: Experiment, request: SideChannelRequest, stored: Manifest
) -> list[Experiment]:
    """The experiment and its sweep, if the run has one. Widths and seeds only grow."""
    space, spaces = experiment.space, stored.get("spaces", {})
    before = spaces.get(width_space(space.name), {})
    if not (widths := {*before.get("widths", ()), *(request.widths or ())}):
        return [experiment]
    width_key(space)
    seeds = before.get("seeds") or request.repeats or _SEEDS
    is_screened = not space.is_one_model or space.name in spaces or bool(request.models)
    sweep = WidthExperiment(
        **vars(replace(experiment, space=replace(space, name=width_space(space.name)))),
        seeds=seeds,
        widths=tuple(sorted(widths)),
        is_screened=is_screened,
    )
    return [experiment, sweep] if is_screened else [sweep]
