"""Which rows keep their weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, Generic

from study.records.rows import K, R
from study.records.run import Run

KEPT_MODELS = 5
"""Among the rows that are rivals."""


class Kept(Generic[K, R]):
    def __init__(self, run: Run[K, R], rows: Iterable[R]) -> None:
        self._run = run
        self._best: dict[Hashable, dict[Any, Any]] = defaultdict(dict)
        for row in rows:
            self.enter(row)

    @property
    def keys(self) -> set[K]:
        return {key for best in self._best.values() for key in best}

    def enter(self, row: R) -> K | None:
        """Returns the row that this pushes out, which may be itself."""
        key = self._run.key.of(row)
        best = self._best[key.rivals]
        if not self._run.leaves_weights(row):
            best.pop(key, None)
            return None
        best[key] = self._run.merit(row)
        order: list[K] = sorted(best, key=lambda each: (best[each], each))
        # Of a training's last and best epoch, only the better is kept.
        twins = [each for each in order if each.origin == key.origin]
        if len(twins) == 1 and len(order) <= KEPT_MODELS:
            return None
        displaced = twins[-1] if len(twins) > 1 else order[-1]
        del best[displaced]
        return displaced
