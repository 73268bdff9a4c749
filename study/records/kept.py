"""Which rows keep their weights."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic

from study.records.rows import Key, Method, Row, Status

KEPT_MODELS = 5
"""Networks per space, byte and profiling size."""

Merit = Callable[[Row], Any]
"""Sorts first the rows whose weights to keep."""


class Kept(Generic[Key]):
    def __init__(self, key: type[Key], merit: Merit, rows: Iterable[Row]) -> None:
        self._key: type[Key] = key
        self._merit = merit
        self._best: dict[Hashable, dict[Any, Any]] = defaultdict(dict)
        for row in rows:
            self.enter(row)

    @property
    def keys(self) -> set[Key]:
        return {key for best in self._best.values() for key in best}

    def enter(self, row: Row) -> Key | None:
        """Returns the row that this pushes out, which may be itself."""
        key = self._key.of(row)
        best = self._best[key.rivals]
        if row["status"] != Status.OK or Method.of(row).is_control:
            best.pop(key, None)
            return None
        best[key] = self._merit(row)
        order: list[Key] = sorted(best, key=lambda each: (best[each], each))
        # Of a training's last and best epoch, only the better is kept.
        twins = [each for each in order if each.origin == key.origin]
        if len(twins) == 1 and len(order) <= KEPT_MODELS:
            return None
        displaced = twins[-1] if len(twins) > 1 else order[-1]
        del best[displaced]
        return displaced
