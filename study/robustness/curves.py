"""Security evaluation curves, from the per-image outcomes in journal rows."""

from collections.abc import Collection, Iterator
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.records.rows import Columns, Status, picked
from study.robustness.rows import Row, WidthKey
from study.robustness.terms import Indicator

WORST = "worst"
"""In place of an attack: per image, whichever breaks it first."""

_COLUMNS = (
    *("space", "width", "params", "repeat", "attack", "norm", "epsilon", "images"),
    *("error_rate", "worst_error_rate", "reliable", "unresolved"),
    *(f"{indicator}{suffix}" for indicator in Indicator for suffix in ("", "_fired")),
)


def epsilons(row: Row) -> NDArray[np.float64]:
    return np.array([0.0, *row["budgets"]])


def falls_at(row: Columns, attack: str) -> list[int]:
    """Per image, the index of the first epsilon that breaks it."""
    return list(row[f"{attack}_falls_at"])


def fired(row: Columns, indicator: Indicator) -> list[int]:
    """Per epsilon, on how many images."""
    return list(row[f"{indicator}_fired"])


def broken(row: Row, attack: str) -> NDArray[np.bool_]:
    """Shaped (epsilons, images)."""
    names = row["attacks"] if attack == WORST else [attack]
    first = np.min([falls_at(row, name) for name in names], axis=0)
    return np.asarray(first <= np.arange(len(epsilons(row)))[:, None])


def unresolved(row: Row, attack: str) -> NDArray[np.bool_]:
    """Shaped (indicators, epsilons, images): what still fires where the attack has failed."""
    standing = ~broken(row, attack)
    flags = np.zeros((len(Indicator), *standing.shape), bool)
    for position, indicator in enumerate(Indicator):
        for budget, images in enumerate(cast(Columns, row)[f"{indicator}_unresolved"]):
            flags[position, budget, images] = True
    return flags & standing


def area(row: Row, is_broken: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Per image: the area under its curve over the largest budget. The mean is the mean error."""
    budgets = epsilons(row)
    return np.asarray(np.trapezoid(is_broken.astype(float), budgets, axis=0) / budgets[-1])


def mean_error(row: Row) -> float:
    """Over the budgets, with each image under whichever attack breaks it first."""
    return float(area(row, broken(row, WORST)).mean())


def curve_table(rows: Collection[Row]) -> pd.DataFrame:
    """A row per model, attack and budget. docs/robustness.md describes the columns."""
    attacked = sorted((row for row in rows if row["status"] == Status.OK), key=WidthKey.of)
    return pd.DataFrame([point for row in attacked for point in _points(row)], columns=_COLUMNS)


def _points(row: Row) -> Iterator[dict[str, Any]]:
    model = picked(row, "space", "width", "params", "repeat", "norm")
    model["images"] = row["test_images"]
    worst = broken(row, WORST).mean(axis=1)
    for attack in row["attacks"]:
        errors, flags = broken(row, attack).mean(axis=1), unresolved(row, attack)
        for budget, epsilon in enumerate(epsilons(row)):
            doubted = int(flags[:, budget].any(axis=0).sum())
            point = model | {"attack": str(attack), "epsilon": epsilon}
            point |= {"error_rate": errors[budget], "worst_error_rate": worst[budget]}
            point |= {"reliable": not doubted, "unresolved": doubted}
            for position, indicator in enumerate(Indicator):
                point[indicator] = int(flags[position, budget].sum())
                point[f"{indicator}_fired"] = fired(row, indicator)[budget]
            yield point
