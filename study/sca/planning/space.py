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
_LAYER_NAMES = (*PER_LAYER, "conv_stride", "filters")
MOST_CONV_LAYERS = 8
LAYER_KEYS = {
    f"{name}_{layer}": (name, layer)
    for layer in range(1, MOST_CONV_LAYERS + 1)
    for name in _LAYER_NAMES
}
"""A key such as kernel_2 gives one layer a range of its own."""
HALF_KERNEL, POOL_SIZE = "half", "size"
"""In place of a range: a stride that follows from its layer's window."""


@dataclass(frozen=True)
class Space:
    name: str
    network: str
    """A family's name, or `CUSTOM`."""
    leakage: Leakage
    ranges: Mapping[str, Sequence[Any]]
    """The values of each hyperparameter, sorted."""
    strengths: Mapping[str, Sequence[float]]
    """Of the regularizers whose strengths the file sets, sorted."""
    epochs: int | None = None
    """Its own default, if the file has a recipe."""

    @property
    def is_one_model(self) -> bool:
        return all(len(values) == 1 for values in self.ranges.values())

    def draw(self, suggest: Suggest) -> dict[str, Any]:
        """One model's hyperparameters. Only those that it has are asked for."""
        is_cnn = self.network == "cnn"
        drawn: dict[str, Any] = {"network": self.network}
        for name, values in self.ranges.items():
            is_unused = name == "weight_decay" and drawn["optimizer"] != "adamw"
            if not is_unused and not (is_cnn and self._is_per_layer(name)):
                drawn[name] = suggest(name, values)
        for layer in range(1, drawn["conv_layers"] + 1 if is_cnn else 0):
            drawn |= self._draw_layer(layer, suggest)
        return drawn

    def _is_per_layer(self, name: str) -> bool:
        return name in PER_LAYER or name in LAYER_KEYS or self.ranges[name][0] == HALF_KERNEL

    def _draw_layer(self, layer: int, suggest: Suggest) -> dict[str, Any]:
        drawn: dict[str, Any] = {}
        for name in _LAYER_NAMES:
            key = f"{name}_{layer}"
            if key not in self.ranges and not self._is_per_layer(name):
                continue
            values = self.ranges.get(key, self.ranges[name])
            if values[0] == HALF_KERNEL:
                drawn[key] = max(drawn[f"kernel_{layer}"] // 2, 1)
            elif values[0] == POOL_SIZE:
                drawn[key] = drawn[f"pool_size_{layer}"]
            else:
                drawn[key] = suggest(key, values)
        return drawn

    def drawn_in(self, row: Columns) -> dict[str, Any]:
        """The hyperparameters of a row's model, whichever search proposed it."""
        return self.draw(lambda name, _: row[name])

    def draw_random(self, seed: int, model: int) -> dict[str, Any]:
        """Each value is a hash of its own name, so changing one range moves no other draw."""

        def suggest(name: str, values: Sequence[Any]) -> Any:
            return values[stable_seed("draw", seed, self.name, model, name) % len(values)]

        return self.draw(suggest)
