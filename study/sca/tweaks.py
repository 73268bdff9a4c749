"""One small change at a time, for a model that more data hurt (the paper's Table 5)."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

TWEAKS = "tweaks"
"""The remedy that stands for all of them."""

_OTHER_ACTIVATION = {"relu": "selu", "selu": "relu", "elu": "relu"}
_OTHER_OPTIMIZER = {"adam": "rmsprop", "rmsprop": "adam", "adamw": "rmsprop"}


class Tweak(StrEnum):
    CONTROL = "control"
    """Nothing changed but the seed."""
    HALF_EPOCHS = "half_epochs"
    DOUBLE_EPOCHS = "double_epochs"
    LOWER_RATE = "lower_rate"
    HIGHER_RATE = "higher_rate"
    OTHER_OPTIMIZER = "other_optimizer"
    OTHER_ACTIVATION = "other_activation"
    HALF_BATCH = "half_batch"
    DOUBLE_BATCH = "double_batch"


def tweak_changes(values: Mapping[str, Any]) -> dict[Tweak, dict[str, Any]]:
    """The hyperparameter that each tweak sets. Tweaks that would change nothing are left out."""
    changes: dict[Tweak, tuple[str, Any]] = {
        Tweak.HALF_EPOCHS: ("epochs", max(values["epochs"] // 2, 1)),
        Tweak.DOUBLE_EPOCHS: ("epochs", values["epochs"] * 2),
        Tweak.LOWER_RATE: ("learning_rate", round(values["learning_rate"] / 5, 15)),
        Tweak.HIGHER_RATE: ("learning_rate", round(values["learning_rate"] * 5, 15)),
        Tweak.OTHER_OPTIMIZER: ("optimizer", _OTHER_OPTIMIZER[values["optimizer"]]),
        Tweak.OTHER_ACTIVATION: ("activation", _OTHER_ACTIVATION.get(values.get("activation", ""))),
        Tweak.HALF_BATCH: ("batch_size", max(values["batch_size"] // 2, 2)),
        Tweak.DOUBLE_BATCH: ("batch_size", values["batch_size"] * 2),
    }
    real = ((k, name, new) for k, (name, new) in changes.items() if new and new != values[name])
    tweaks = {tweak: {name: new} for tweak, name, new in real}
    if values["optimizer"] == "adamw" and "weight_decay" in values:
        tweaks[Tweak.OTHER_OPTIMIZER]["weight_decay"] = 0.0  # RMSprop has none, and its row says so
    return {Tweak.CONTROL: {}} | tweaks
