"""What a robustness study shows in TensorBoard."""

from typing import Any

import pandas as pd

from study.records.rows import Status, picked
from study.records.tensorboard import Board
from study.robustness.curves import WORST, broken, epsilons, mean_error
from study.robustness.rows import Row, WidthKey

_DESCRIBING = (*WidthKey._fields, "params", "network", "epochs", "batch_size", "learning_rate")


class RobustnessBoard(Board[WidthKey, Row]):
    """A series per space and repeat, against the parameters; and each model against the budgets."""

    def epochs_run(self, key: WidthKey) -> str:
        return f"epochs/{key.file_stem}"

    def place(self, row: Row) -> tuple[str, int] | None:
        name = f"params/{row['space']}/repeat{row['repeat']}"
        return (name, row["params"]) if row["status"] == Status.OK else None

    def values(self, row: Row, group: str = "params") -> dict[str, float]:
        figures = picked(row, "train_error", "test_error") | {"area": mean_error(row)}
        return {f"{group}/{name}": value for name, value in figures.items()}

    def add_row(self, row: Row) -> None:
        super().add_row(row)
        if row["status"] == Status.OK:
            model = f"budgets/{WidthKey.of(row).file_stem}"
            self.restart(model, picked(row, *_DESCRIBING) | {"norm": str(row["norm"])})
            errors = {name: broken(row, name).mean(axis=1) for name in (*row["attacks"], WORST)}
            curves = pd.DataFrame({"epsilon": epsilons(row), **errors}).add_prefix("budget/")
            points: list[Any] = list(enumerate(curves.to_dict("records")))
            self.add(model, [*points, (0, self.values(row, "model"))])
