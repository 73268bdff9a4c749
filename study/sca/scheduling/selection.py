"""Which models get more work. These only schedule; claims come from the verdict."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean, median

from study.records.rows import Status
from study.sca.metrics.scores import (
    NOTABLE_RATIO,
    Score,
    all_sets,
    better_score,
    is_attacked,
    recovered_below,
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


def hurt_size(baselines: Collection[Row], protocol: ProtocolName) -> int | None:
    """The size at which one model falls furthest behind a smaller size that recovered the key."""
    repeated = any(row["repeat"] for row in baselines)
    results = defaultdict(list)
    for row in baselines:
        if is_attacked(row) and not (repeated and row["screening"]):
            score = Score.POSTERIOR if protocol is ProtocolName.PAPER else better_score(row)
            results[row["profiling_size"]].append(selection_sets(row, score))
    best_tn = math.inf
    setbacks = []
    for size in sorted(results):
        limit = recovered_below(results[size][0].guesses)
        recovered = median(sets.ge for sets in results[size]) < limit
        tn = fmean(sets.censored_tn for sets in results[size])
        if math.isfinite(best_tn) and (not recovered or tn > NOTABLE_RATIO * best_tn):
            setbacks.append((not recovered, tn / best_tn, size))
        elif recovered:
            best_tn = min(best_tn, tn)
    return max(setbacks)[-1] if setbacks else None


def pruning_bar(screened: Iterable[Row]) -> float:
    """The median of the halfway perceived information so far, once there is enough of it."""
    values = [value for row in screened if (value := row.get("halfway_pi")) is not None]
    return median(values) if len(values) >= _PRUNE_AFTER else -math.inf
