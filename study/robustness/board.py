"""What a robustness study shows in TensorBoard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from study.records.rows import EpochMetrics, Status, picked
from study.records.tensorboard import Board
from study.robustness.curves import WORST, broken, mean_error
from study.robustness.rows import Row, WidthKey

_DESCRIBING = (
    *WidthKey._fields,
    "params",
    "network",
    "epochs",
    "batch_size",
    "learning_rate",
    "norm",
)


class RobustnessBoard:
    def __init__(self, folder: Path, stored: Iterable[Row]) -> None:
        self._board = Board(folder)
        self._by_width: dict[str, dict[int, Row]] = defaultdict(dict)
        for row in stored:
            if row["status"] == Status.OK:
                self._by_width[_series(row)][row["params"]] = row

    def add_epochs(self, key: WidthKey, epochs: Sequence[EpochMetrics]) -> None:
        if fitted := [each for each in epochs if "epoch" in each]:
            self._board.add_epochs(f"epochs/{key.file_stem}", fitted)

    def add_row(self, row: Row) -> None:
        if row["status"] != Status.OK:
            return
        model = f"budgets/{WidthKey.of(row).file_stem}"
        self._board.restart(model, picked(row, *_DESCRIBING) | {"norm": str(row["norm"])})
        curves = {name: broken(row, name).mean(axis=1) for name in (*row["attacks"], WORST)}
        points = [
            (
                step,
                {"budget/epsilon": epsilon, **{f"budget/{k}": v[step] for k, v in curves.items()}},
            )
            for step, epsilon in enumerate([0.0, *row["budgets"]])
        ]
        self._board.add(model, [*points, (0, _summary("model", row))])
        # Widths finish in any order, so the whole curve is written anew.
        rows = self._by_width[_series(row)]
        rows[row["params"]] = row
        self._board.restart(_series(row))
        self._board.add(
            _series(row), [(size, _summary("params", rows[size])) for size in sorted(rows)]
        )


def _series(row: Row) -> str:
    return f"params/{row['space']}/repeat{row['repeat']}"


def _summary(group: str, row: Row) -> dict[str, float]:
    return {
        f"{group}/train_error": row["train_error"],
        f"{group}/test_error": row["test_error"],
        f"{group}/area": mean_error(row),
    }
