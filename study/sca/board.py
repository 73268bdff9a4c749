"""What a side-channel study shows in TensorBoard."""

import math
from typing import Any

from study.records.rows import picked, stored_columns
from study.records.tensorboard import Board
from study.sca.metrics.scores import is_attacked
from study.sca.rows import NO_MODEL, TRIAL_COLUMNS, Kind, Row, RowKey, is_auxiliary, is_look_space

_SIZE_METRICS = (
    *("ge", "tn", "sr", "ge_posterior", "tn_posterior"),
    *("train_accuracy", "val_accuracy", "train_loss", "val_loss", "val_pi", "profiling_size"),
)
_DESCRIBING = ("space", "model", "variant", "repeat", "params", "strength")


class SideChannelBoard(Board[RowKey, Row]):
    """A series per model, variant and repeat, against the profiling size."""

    def epochs_run(self, key: RowKey) -> str:
        return f"epochs/{_series(key)}/{key.profiling_size}"

    def place(self, row: Row) -> tuple[str, int] | None:
        is_yardstick = Kind.of(row) in (Kind.CLASSICAL, Kind.ENSEMBLE)
        is_yardstick &= not is_look_space(row["space"])
        is_shown = is_attacked(row) and (is_yardstick or not is_auxiliary(row))
        return (f"sizes/{_series(RowKey.of(row))}", row["profiling_size"]) if is_shown else None

    def values(self, row: Row) -> dict[str, float]:
        # NaN, not a gap: HParams shows the last value, which must not be a smaller size's.
        metrics = picked(row, *_SIZE_METRICS).items()
        return {f"size/{name}": math.nan if value is None else value for name, value in metrics}

    def hyperparameters(self, row: Row) -> dict[str, Any] | None:
        known = {name: value for name, value in stored_columns(row).items() if value is not None}
        names = [name for name in known if name in _DESCRIBING or name not in TRIAL_COLUMNS]
        return None if is_auxiliary(row) else picked(known, *names)


def _series(key: RowKey) -> str:
    if key.model == NO_MODEL:
        return f"{key.space}/{key.variant}/byte{key.byte}"
    repeat = f"-repeat{key.repeat}" if key.repeat else ""
    return f"{key.space}/model{key.model:03}/{key.variant}{repeat}"
