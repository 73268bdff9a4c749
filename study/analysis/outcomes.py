"""Each row's attack result under the score by which it is analysed."""

from typing import Any

import numpy as np
import pandas as pd

from study.errors import InputError
from study.records.rows import Status
from study.sca.leakage import GUESSES
from study.sca.metrics.scores import Score, recovered_below
from study.sca.rows import BASELINE, WIDTHS

MODEL = ["space", "byte", "model"]
"""The columns that name a model."""


def column(trials: pd.DataFrame, name: str) -> "pd.Series[Any]":
    """The named column, or one of nulls if the table lacks it."""
    return trials[name] if name in trials else pd.Series(np.nan, index=trials.index)


def scored(trials: pd.DataFrame, metric: str) -> "pd.Series[Any]":
    """A metric under each row's own score."""
    posterior = column(trials, Score.POSTERIOR.column(metric))
    return posterior.where(trials["score"] == Score.POSTERIOR, column(trials, metric))


def outcomes(trials: pd.DataFrame) -> pd.DataFrame:
    """The trainings that were attacked, with these columns added.

    `unit` numbers the models. `recovered` says whether GE < 2. `effort` is TN; it is infinite where
    the key was not recovered and null where the table lacks TN. `budget` is what an unrecovered
    key's TN is known to exceed, and `at_least` marks a TN that is a lower bound.
    """
    if "score" not in trials:
        raise InputError(
            "This dataframe did not come from load_trials, which prepares it. Load it so."
        )
    was_attacked = ~trials["status"].isin([Status.FAILED, Status.PRUNED]) & trials["score"].notna()
    rows = trials[was_attacked]
    tn, ge = scored(rows, "tn"), scored(rows, "ge")
    limits = column(rows, "guesses").fillna(GUESSES).map(recovered_below)
    recovered = (tn.notna() | (ge < limits)) & (rows["status"] == Status.OK)
    largest_seen = tn.groupby(rows["space"]).transform("max")
    return rows.assign(
        unit=rows.groupby(MODEL, dropna=False).ngroup(),
        recovered=recovered,
        effort=tn.where(recovered, np.inf),
        final_ge=ge,
        budget=column(rows, "attack_traces").fillna(largest_seen),
        at_least=recovered & (scored(rows, "sets_broken") < column(rows, "attack_sets")),
    )


def is_width_sweep(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Those rows are one configuration at several widths, and no sample of a space's models."""
    return column(rows, "search") == WIDTHS


def fair_baselines(rows: pd.DataFrame) -> pd.DataFrame:
    """The trainings without remedies, less the screening rows, which were chosen for being good."""
    return rows[(rows["variant"] == BASELINE) & ~rows["screening"]]


def tn_text(effort: float, at_least: bool = False) -> str:
    """
    >>> tn_text(1234.5), tn_text(900, at_least=True), tn_text(float("inf"))
    ('1,234', '≥900', '–')
    """
    if np.isnan(effort):
        return "recovered"
    return "–" if np.isinf(effort) else f"{'≥' if at_least else ''}{effort:,.0f}"
