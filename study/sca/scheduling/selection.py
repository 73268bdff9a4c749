"""Which models get more work. These only schedule; claims come from the verdict."""

import math
from collections.abc import Iterable, Mapping
from statistics import median

from study.records.rows import Status
from study.sca.metrics.scores import (
    Score,
    all_sets,
    is_attacked,
    selection_sets,
)
from study.sca.planning.settings import ProtocolName
from study.sca.rows import Row

_MOST_PROMOTED = 10
_PRUNE_AFTER = 8


def is_good(row: Row, protocol: ProtocolName) -> bool:
    if not is_attacked(row):
        return False
    if protocol is ProtocolName.PAPER:
        return all_sets(row, Score.POSTERIOR).tn is not None
    return any(selection_sets(row, score).broken for score in Score)


def sweep_quota(models: int, protocol: ProtocolName) -> int:
    """Promotion goes on until this many models are swept.

    >>> [sweep_quota(models, ProtocolName.STANDARD) for models in (1, 12, 500)]
    [1, 3, 10]
    """
    return 0 if protocol is ProtocolName.PAPER else min(_MOST_PROMOTED, math.ceil(models / 4))


def promoted(screened: Mapping[int, Row], protocol: ProtocolName) -> list[int]:
    """The next best models by GE, to fill the quota that the good ones leave."""
    good = {model for model, row in screened.items() if is_good(row, protocol)}

    def standing(model: int) -> tuple[bool, float, int]:
        row = screened[model]
        ge = min(selection_sets(row, score).ge for score in Score)
        return row["status"] != Status.OK, ge, model

    others = [model for model, row in screened.items() if model not in good and is_attacked(row)]
    return sorted(others, key=standing)[: max(sweep_quota(len(screened), protocol) - len(good), 0)]


def pruning_bar(screened: Iterable[Row]) -> float:
    """The median of the halfway perceived information so far, once there is enough of it."""
    values = [value for row in screened if (value := row.get("halfway_pi")) is not None]
    return median(values) if len(values) >= _PRUNE_AFTER else -math.inf
