"""What a side-channel study shows in TensorBoard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from study.records.rows import Columns, EpochMetrics, stored_columns
from study.records.tensorboard import Board, or_nan
from study.sca.metrics.scores import is_attacked
from study.sca.rows import NO_MODEL, TRIAL_COLUMNS, Kind, Row, RowKey, is_auxiliary

_SIZE_METRICS = (
    *("ge", "tn", "sr", "ge_posterior", "tn_posterior"),
    *("train_accuracy", "val_accuracy", "train_loss", "val_loss", "val_pi", "profiling_size"),
)
_DESCRIBING = ("space", "model", "variant", "repeat", "params", "strength")


class SideChannelBoard:
    def __init__(self, folder: Path, stored: Iterable[Row]) -> None:
        self._board = Board(folder)
        self._by_size: dict[str, dict[int, Columns]] = defaultdict(dict)
        for row in filter(_is_shown, stored):
            self._by_size[_series(RowKey.of(row))][row["profiling_size"]] = row

    def add_epochs(self, key: RowKey, epochs: Sequence[EpochMetrics]) -> None:
        self._board.add_epochs(f"epochs/{_series(key)}/{key.profiling_size}", epochs)

    def add_row(self, row: Row) -> None:
        """Sizes finish in any order, so the model's whole curve is written anew."""
        if not _is_shown(row):
            return
        series = _series(RowKey.of(row))
        rows = self._by_size[series]
        rows[row["profiling_size"]] = row
        hyperparameters = None if is_auxiliary(row) else _hyperparameters(row)
        self._board.restart(f"sizes/{series}", hyperparameters)
        # NaN, not a gap: HParams shows the last value, which must not be a smaller size's.
        points = [
            (size, {f"size/{name}": or_nan(rows[size][name]) for name in _SIZE_METRICS})
            for size in sorted(rows)
        ]
        self._board.add(f"sizes/{series}", points)


def _is_shown(row: Row) -> bool:
    is_yardstick = Kind.of(row) in (Kind.CLASSICAL, Kind.ENSEMBLE)
    return is_attacked(row) and (is_yardstick or not is_auxiliary(row))


def _series(key: RowKey) -> str:
    if key.model == NO_MODEL:
        return f"{key.space}/{key.variant}/byte{key.byte}"
    repeat = f"-repeat{key.repeat}" if key.repeat else ""
    return f"{key.space}/model{key.model:03}/{key.variant}{repeat}"


def _hyperparameters(row: Row) -> dict[str, Any]:
    return {
        name: value
        for name, value in stored_columns(row).items()
        if (name in _DESCRIBING or name not in TRIAL_COLUMNS) and value is not None
    }
