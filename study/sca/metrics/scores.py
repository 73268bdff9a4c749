"""The two scores, and what a row's per-set values say under each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any

from study.records.rows import Columns, Status
from study.sca.leakage import GUESSES
from study.sca.rows import Row, guesses_of

RECOVERED_BELOW = 2.0
"""The key counts as recovered when its mean rank is below this."""
NOTABLE_RATIO = 1.2
"""Two TNs differ notably when one exceeds the other by this factor."""


def chance_rank(guesses: int) -> float:
    return (guesses + 1) / 2


def recovered_below(guesses: int) -> float:
    """`RECOVERED_BELOW`, or less where chance comes near it: a quarter of the way up to chance.

    >>> [recovered_below(guesses) for guesses in (2, 9, 256)]
    [1.125, 2.0, 2.0]
    """
    return min(RECOVERED_BELOW, 1 + (chance_rank(guesses) - 1) / 4)


class Score(StrEnum):
    """What an attack adds up over its traces, with the label that each key guess implies."""

    LIKELIHOOD = "likelihood"
    """Sum of log p(label | trace) − log p(label)."""
    POSTERIOR = "posterior"
    """Sum of log p(label | trace), as in the paper."""

    @property
    def other(self) -> "Score":
        return Score.POSTERIOR if self is Score.LIKELIHOOD else Score.LIKELIHOOD

    def column(self, metric: str) -> str:
        """The name of a metric's column under this score.

        >>> Score.LIKELIHOOD.column("tn"), Score.POSTERIOR.column("tn")
        ('tn', 'tn_posterior')
        """
        return metric if self is Score.LIKELIHOOD else f"{metric}_{self}"

    def of(self, row: Columns, metric: str) -> Any:
        return row[self.column(metric)]


def has_own_priors(manifest: Mapping[str, Any]) -> bool:
    """Whether a run takes p(label) from each network. An older run keeps class frequencies."""
    return bool(manifest.get("own_priors"))


@dataclass(frozen=True)
class SetResults:
    """One training's results on some attack sets, under one score.

    Per set, `set_ge` holds the guessing entropy after `budget` traces, and `set_tn` the traces
    needed, or None if the set was not broken. `study.sca.metrics.ranking` defines both.
    """

    set_ge: Sequence[float]
    set_tn: Sequence[int | None]
    budget: int
    """Traces per attack."""
    guesses: int = GUESSES

    @property
    def ge(self) -> float:
        """Guessing entropy: the key's mean rank at the end of an attack, over all these sets."""
        return fmean(self.set_ge)

    @property
    def broken(self) -> int:
        """How many sets have a TN."""
        return sum(tn is not None for tn in self.set_tn)

    @property
    def censored_tn(self) -> float:
        """Mean TN with a failed set counted as the budget: a lower bound if any failed."""
        return fmean(self.budget if tn is None else tn for tn in self.set_tn)

    @property
    def tn(self) -> float | None:
        """Traces needed: `censored_tn` if the key is recovered (GE < 2), and otherwise None."""
        return self.censored_tn if self.ge < recovered_below(self.guesses) else None

    @property
    def merit(self) -> tuple[float, float]:
        """Sorts better results first."""
        return self.censored_tn, self.ge

    def text(self) -> str:
        """TN or, if the key was not recovered, GE."""
        return f"GE {self.ge:.1f}" if self.tn is None else self.tn_text()

    def tn_text(self) -> str:
        """TN as shown to users.

        >>> SetResults([1.0, 2.5], [1000, None], budget=5000).tn_text()
        '≥3,000'
        """
        if self.tn is None:
            return "–"
        return f"{'' if self.broken == len(self.set_tn) else '≥'}{self.tn:,.0f}"


def is_attacked(row: Row) -> bool:
    """Whether the training ran to its end and was evaluated, however badly it did."""
    return row["status"] not in (Status.FAILED, Status.PRUNED)


def all_sets(row: Row, score: Score) -> SetResults:
    return _results(row, score, slice(None))


def selection_sets(row: Row, score: Score) -> SetResults:
    """The only results that may steer a choice."""
    return _results(row, score, slice(int(row["selection_sets"])))


def confirmation_sets(row: Row, score: Score) -> SetResults:
    """The results that no choice has seen or, if there is a single set, that one."""
    first = int(row["selection_sets"]) if row["attack_sets"] > 1 else 0
    return _results(row, score, slice(first, None))


def better_score(row: Row) -> Score:
    """The score that does better on the selection sets; the likelihood on a tie."""
    return min(Score, key=lambda score: selection_sets(row, score).merit)


def selection_merit(row: Row) -> tuple[float, float]:
    """Sorts the stronger attack first, by the selection sets under its better score."""
    return selection_sets(row, better_score(row)).merit


def _results(row: Row, score: Score, sets: slice) -> SetResults:
    set_ge, set_tn = score.of(row, "set_ge")[sets], score.of(row, "set_tn")[sets]
    # Parquet gives NaN where the journal has null.
    set_tn = [None if tn is None or math.isnan(tn) else int(tn) for tn in set_tn]
    return SetResults(list(set_ge), set_tn, int(row["attack_traces"]), guesses_of(row))
