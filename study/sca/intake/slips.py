"""Texts that have slipped against the traces, as after a false or a missed trigger.

A wrong pairing looks like a safe device. A leak that is known from some rows shows, row by row,
which text each trace belongs to.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from study.compiled import kernel
from study.errors import InputError
from study.sca.intake.inputs import input_numbers
from study.sca.intake.stretches import Stretch
from study.sca.leakage import BITS, Target
from study.traces.preprocessing.sampling import loaded
from study.traces.source import TraceGroup

Floats = NDArray[np.floating]

FURTHEST = 32
"""Texts are sought up to this many rows away."""

_OFFSETS = np.array(sorted(range(-FURTHEST, FURTHEST + 1), key=abs))
_UNPAIRED = len(_OFFSETS)
"""The state of a row that matches no text. The others are places in `_OFFSETS`."""
_PENALTY = 30.0
"""Nats that a change of offset must gain. Noise gains that about once in 10¹³ places."""
_MOST_PER_ROW = 5.0
_FAINTEST_SLOPE = 0.25
"""Rows that show less of the leak than this count as not showing it."""
_DRIFT_ROWS = 101
_MOST_DOUBTFUL = 50
_MOST_UNPAIRED = 0.02
_ANOTHER_DEVICE = 0.6
_MOST_PRODUCTS = 10**10
_HINTING_DEVIATIONS = 6


def likeliest_offset(group: TraceGroup, targets: Sequence[Target]) -> int:
    """The offset of the texts at which some label correlates most with some sample, or else 0.

    It is a hint, from a bounded amount of work: long traces get fewer offsets.
    """
    seen = _standardised(loaded(group))
    labels = _standardised(np.stack([each.true_labels(group.fields) for each in targets], axis=1))
    offsets = _OFFSETS[: max(_MOST_PRODUCTS // (seen.size * len(targets)), 1)].tolist()
    peaks = [abs(np.roll(labels, -offset, axis=0).T @ seen).max() for offset in offsets]
    is_hint = max(peaks) > _HINTING_DEVIATIONS * math.sqrt(group.count)
    return int(offsets[np.argmax(peaks)]) if is_hint else 0


def _standardised(values: NDArray[np.number]) -> Floats:
    centred = values - values.mean(axis=0, dtype=np.float64)
    return np.asarray(centred / np.maximum(centred.std(axis=0), 1e-300), np.float32)


class Pairing:
    """Fits some leaks in one group of traces, and tells with them which rows belong together."""

    def __init__(
        self, group: TraceGroup, targets: Sequence[Target], usable: NDArray[np.bool_]
    ) -> None:
        """Sample j of `group` is where target j leaks. Only `usable` rows count as evidence."""
        self._usable = usable = usable if usable.any() else ~usable
        values = loaded(group).astype(np.float32)
        low, middle, high = np.quantile(values[usable], [0.005, 0.5, 0.995], axis=0)
        seen = _steady(np.where(usable[:, None], values.clip(low, high) - middle, 0))
        self._seen = seen / np.maximum(seen[usable].std(axis=0), 1e-30)
        self._labels = [each.true_labels(group.fields) for each in targets]
        self._terms = [_terms(each.classes) for each in targets]
        # A run of one input shares whatever its text leaks, and so counts as two traces.
        runs = np.r_[0, np.diff(input_numbers([group.fields])) != 0].cumsum()
        self._weights = usable * np.minimum(2 / np.bincount(runs)[runs], 1)

    def levels(self, rows: NDArray[np.int64], offsets: NDArray[np.int64] | int) -> list[Floats]:
        """Per leak, the level of each label, by least squares on these rows under these offsets."""
        texts = rows + offsets
        keep = self._usable[rows] & (texts >= 0) & (texts < len(self._usable))
        levels = []
        for seen, labels, terms in zip(self._seen.T, self._labels, self._terms, strict=True):
            own = terms[labels[texts[keep]]]
            own -= own.mean(axis=0)
            levels.append(terms @ np.linalg.pinv(own.T @ own) @ (own.T @ seen[rows[keep]]))
        return levels

    def states(self, levels: Sequence[Floats]) -> tuple[NDArray[np.int64], float]:
        """Each row's likeliest state, and the summed SNR of the leaks."""
        pairs = zip(levels, self._labels, strict=True)
        expected = _steady(np.stack([level[labels] for level, labels in pairs], axis=1))
        signal = expected[self._usable].var(axis=0).clip(max=0.9)
        deviation = np.sqrt(1 - signal)
        seen, expected = (np.ascontiguousarray(a / deviation, "f4") for a in (self._seen, expected))
        path = _likeliest_path(seen, expected, self._weights, _OFFSETS)
        return path, float((signal / (1 - signal)).sum())

    def refined(self, levels: Sequence[Floats]) -> Sequence[Floats]:
        """Levels that were fitted across a slip are too flat. These come from the paired rows."""
        states, _ = self.states(levels)
        rows = np.flatnonzero(states != _UNPAIRED)
        return self.levels(rows, _OFFSETS[states[rows]]) if len(rows) else levels

    def stretches(
        self, levels: Sequence[Floats], may_be_another: bool = False
    ) -> list[Stretch] | None:
        """Empty if the rows are in step, and None if they are of a device without these leaks.

        A few rows on either side of a slip are left out. A stretch that matches no text is refused.
        """
        states, snr = self.states(levels)
        # By luck, a few rows of another device seem to show them.
        if (states == _UNPAIRED).mean() >= (_ANOTHER_DEVICE if may_be_another else 1):
            return None
        edges = [0, *(np.flatnonzero(np.diff(states)) + 1).tolist(), len(states)]
        spans = [(start, stop, int(states[start])) for start, stop in pairwise(edges)]
        for start, stop, state in spans:
            if state == _UNPAIRED and self._usable[start:stop].sum() > _MOST_UNPAIRED * len(states):
                raise InputError(
                    f"rows {start:,} to {stop - 1:,}, roughly, do not show the leakage that the"
                    f" others show, with their own texts or any within {FURTHEST} rows. The texts"
                    " have slipped, or the key or the set-up changed there. Mend or remove those"
                    " rows or, if that is intended, add --slips keep."
                )
        if not np.isin(states, [0, _UNPAIRED]).all():
            return list(_trimmed(spans, min(math.ceil(6 / max(snr, 1e-9)), _MOST_DOUBTFUL)))
        return []


def _trimmed(spans: Sequence[tuple[int, int, int]], doubtful: int) -> Iterator[Stretch]:
    """Without the rows near a change, and so that no text is used twice."""
    count, next_text = spans[-1][1], 0
    for start, stop, state in (span for span in spans if span[2] != _UNPAIRED):
        offset = int(_OFFSETS[state])
        first = max(start + doubtful if start else 0, next_text - offset)
        end = min(stop - doubtful if stop < count else stop, count - offset)
        if first < end:
            yield Stretch(first, end, offset)
            next_text = end + offset


def _terms(classes: int) -> Floats:
    """A weight leaks as a straight line, and any other label bit by bit."""
    return np.arange(9.0)[:, None] if classes == 9 else BITS[:classes]


def _steady(values: Floats) -> Floats:
    return np.asarray(values - uniform_filter1d(values, _DRIFT_ROWS, axis=0))


@kernel
def _likeliest_path(
    seen: Floats, expected: Floats, weights: Floats, offsets: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Viterbi's algorithm. The path starts in step, and each change of state costs `_PENALTY`.

    With x a row of `seen` and m the row of `expected` that lies an offset on, both in units of the
    noise, that offset scores x·m − m·m / 4. The unpaired state scores 0.
    """
    rows, states = len(seen), len(offsets) + 1
    totals = np.full(states, -_PENALTY)
    totals[0] = 0
    leaders, has_changed = np.zeros(rows, np.int64), np.zeros((rows, states), np.bool_)
    for row in range(rows):
        leaders[row] = totals.argmax()
        by_changing = totals[leaders[row]] - _PENALTY
        for state in range(states):
            if by_changing > totals[state]:
                totals[state], has_changed[row, state] = by_changing, True
            text = row + offsets[state] if state < len(offsets) else -1
            if 0 <= text < rows:
                score = 0.0
                for leak in range(seen.shape[1]):
                    level = expected[text, leak]
                    score += level * (seen[row, leak] - _FAINTEST_SLOPE * level)
                totals[state] += weights[row] * min(max(score, -_MOST_PER_ROW), _MOST_PER_ROW)
    path, state = np.empty(rows, np.int64), int(totals.argmax())
    for row in range(rows - 1, -1, -1):
        path[row] = state
        state = leaders[row] if has_changed[row, state] else state
    return path
