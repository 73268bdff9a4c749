"""A search space, and drawing one model from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.records.rows import Columns
from study.sca.leakage import Leakage
from study.seeds import stable_seed

Suggest = Callable[[str, Sequence[Any]], Any]
"""Picks one of a hyperparameter's values, given its name."""

PER_LAYER = ("kernel", "pool_type", "pool_size", "pool_stride")


@dataclass(frozen=True)
class Space:
    name: str
    network: str
    """A family's name, or `CUSTOM`."""
    leakage: Leakage
    ranges: Mapping[str, Sequence[Any]]
    """The values of each hyperparameter, sorted."""
    strengths: Mapping[str, float]
    """Of the regularizers whose strength the file sets."""

    def draw(self, suggest: Suggest) -> dict[str, Any]:
        """One model's hyperparameters. Only the layers that it has are asked for."""
        per_layer = PER_LAYER if self.network == "cnn" else ()
        drawn: dict[str, Any] = {"network": self.network}
        drawn |= {k: suggest(k, values) for k, values in self.ranges.items() if k not in per_layer}
        for layer in range(1, drawn["conv_layers"] + 1 if per_layer else 0):
            for name in per_layer:
                drawn[f"{name}_{layer}"] = suggest(f"{name}_{layer}", self.ranges[name])
        return drawn

    def drawn_in(self, row: Columns) -> dict[str, Any]:
        """The hyperparameters of a row's model, whichever search proposed it."""
        return self.draw(lambda name, _: row[name])

    def draw_random(self, seed: int, model: int) -> dict[str, Any]:
        """Each value is a hash of its own name, so changing one range moves no other draw."""

        def suggest(name: str, values: Sequence[Any]) -> Any:
            return values[stable_seed("draw", seed, self.name, model, name) % len(values)]

        return self.draw(suggest)
