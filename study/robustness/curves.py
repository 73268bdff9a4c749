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
    """The perturbation sizes of a curve: 0, for the clean images, and then each budget."""
    return np.array([0.0, *row["budgets"]])


def falls_at(row: Columns, attack: str) -> list[int]:
    """Per image, the index of the first epsilon that breaks it."""
    return list(row[f"{attack}_falls_at"])


def fired(row: Columns, indicator: Indicator) -> list[int]:
    """Per epsilon, the number of images on which this indicator of attack failure fired."""
    return list(row[f"{indicator}_fired"])


def broken(row: Row, attack: str) -> NDArray[np.bool_]:
    """Shaped (epsilons, images): whether the image is misclassified at this epsilon or below."""
    names = row["attacks"] if attack == WORST else [attack]
    first = np.min([falls_at(row, name) for name in names], axis=0)
    return np.asarray(first <= np.arange(len(epsilons(row)))[:, None])


def unresolved(row: Row, attack: str) -> NDArray[np.bool_]:
    """Shaped (indicators, epsilons, images): where an image may only seem robust.

    The attack has not broken it, and an indicator of attack failure (Pintor et al., 2022) still
    fires after mitigation.
    """
    standing = ~broken(row, attack)
    flags = np.zeros((len(Indicator), *standing.shape), bool)
    for position, indicator in enumerate(Indicator):
        for budget, images in enumerate(cast(Columns, row)[f"{indicator}_unresolved"]):
            flags[position, budget, images] = True
    return flags & standing


def area(row: Row, is_broken: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Per image, the area under its security evaluation curve, from 0 to 1. Lower is more robust.

        area = ∫ broken(ε) dε / largest budget,    from ε = 0, by the trapezoid rule

    `is_broken` is shaped (epsilons, images), and the result (images,). Its mean is the network's
    mean error over the budgets.
    """
    budgets = epsilons(row)
    return np.asarray(np.trapezoid(is_broken.astype(float), budgets, axis=0) / budgets[-1])


def mean_error(row: Row) -> float:
    """The mean `area`, with each image under whichever attack breaks it first."""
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
