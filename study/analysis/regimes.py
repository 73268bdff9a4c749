"""Under-, critically or over-parameterized, by one rule; and the paper's overfitting behaviours."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from study.analysis.outcomes import column, is_width_sweep, outcomes
from study.analysis.schema import KEYS
from study.errors import InputError
from study.records.rows import Status
from study.reporting.terms import Regime
from study.sca.rows import BASELINE

_BYTE_WEIGHT_MAJORITY = 70 / 256
"""The share of bytes whose Hamming weight is 4."""
_LARGE_RATIO = 5
"""Parameters per trace. Networks with 2 or 3 often do not fit however long they train."""
STILL_FALLING = 1e-4
"""A training had not converged if its `late_loss_fall` is at least this."""


class TrainLonger(StrEnum):
    """Whether a network that does not fit lacks epochs, rather than capacity."""

    YES = "yes"
    MAYBE = "maybe"
    """It has the parameters, and its row does not say whether it had converged."""
    NO = "no"


TRAIN_LONGER_REASONS: dict[str, str] = {
    TrainLonger.YES: "large enough to fit, but stopped while the loss was still falling",
    TrainLonger.MAYBE: "large enough to fit, and perhaps stopped too soon",
}


class Behaviour(StrEnum):
    """The first three are those of the paper's section 2.4."""

    OVERFITS_RECOVERS = "overfits, recovers the key"
    TENDS_RECOVERS = "tends to overfit, recovers the key"
    OVERFITS_FAILS = "overfits or tends to, does not recover the key"
    SOUND_RECOVERS = "does not overfit, recovers the key"
    UNDERFITS = "does not overfit, does not recover the key"


@dataclass(frozen=True)
class RegimeRule:
    """The thresholds between the regimes. The paper names the regimes, but gives no rule.

        fit = (training accuracy − majority-class rate) / (1 − majority-class rate)

    So fit is 0 for always guessing the commonest class and 1 for memorising the profiling set,
    however many classes there are. A model that is neither under- nor over-parameterized is
    critical.
    """

    under_fit: float = 1 / 3
    """Under-parameterized: a fit below this."""
    over_fit: float = 0.9
    """Over-parameterized: at least this fit, and at least `over_ratio` parameters per trace."""
    over_ratio: float = 2.0
    gap: float = 0.05
    """Tends to overfit: the fit exceeds that on the validation traces by this much."""

    def __post_init__(self) -> None:
        if not 0 < self.under_fit <= self.over_fit <= 1:
            raise InputError("Thresholds must satisfy 0 < --under-fit <= --over-fit <= 1.")

    def describe(self) -> str:
        return (
            "Fit is training accuracy above the majority-class rate, as a share of the most that "
            f"could be gained. A model is under-parameterized below a fit of {self.under_fit:.0%}, "
            f"over-parameterized from {self.over_fit:.0%} with at least {self.over_ratio:g} "
            "parameters per profiling trace, and critical otherwise."
        )


DEFAULT_RULE = RegimeRule()


def regime_of(trials: pd.DataFrame, rule: RegimeRule) -> "pd.Series[Any]":
    """Each training's `Regime` under the rule.

    Null for one that did not end well, or whose accuracy or classes are unknown.
    """
    fit = _fit(trials, "train_accuracy")
    is_small = column(trials, "params") < rule.over_ratio * trials["profiling_size"]
    regime = pd.Series(Regime.CRITICAL.value, index=trials.index)
    regime[fit < rule.under_fit] = Regime.UNDER.value
    regime[(fit >= rule.over_fit) & ~is_small] = Regime.OVER.value
    return regime.where(fit.notna())


def outcomes_with_regime(trials: pd.DataFrame, rule: RegimeRule) -> pd.DataFrame:
    """The table of `outcomes`, with each training's `regime` and `train_longer`."""
    rows = outcomes(trials)
    return rows.assign(regime=regime_of(rows, rule), train_longer=_train_longer(rows, rule))


def classify_regimes(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """Whether each training is under-, critically or over-parameterized, by `RegimeRule`.

    It needs `train_accuracy`, and `classes` or `majority_rate`. A row per training gives its `fit`,
    `params_per_trace` and `regime`, the `evidence` in words, and its overfitting `behaviour` (the
    paper's section 2.4). `train_longer` is yes for an under-parameterized training that has five
    parameters per trace and whose loss was still falling, and maybe if that
    is unknown.
    """
    table = trials[KEYS].assign(
        status=trials["status"],
        params=column(trials, "params").astype("Int64"),
        train_accuracy=column(trials, "train_accuracy"),
        fit=_fit(trials, "train_accuracy"),
        params_per_trace=column(trials, "params") / trials["profiling_size"],
        regime=regime_of(trials, rule),
    )
    longer = _train_longer(trials, rule)
    facts = table[["status", "regime", "fit", "params_per_trace"]].itertuples(index=False)
    remarks = longer.map(
        {key: f": {why}. Train it longer" for key, why in TRAIN_LONGER_REASONS.items()}
    )
    evidence = [_evidence(rule, *each) for each in facts] + remarks.fillna("")
    return table.assign(evidence=evidence, behaviour=_behaviours(trials, rule), train_longer=longer)


def interpolation_points(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """Per space and size, about how many parameters it takes to fit the profiling set.

    That is where double descent (the paper's section 2.3) expects the worst models.

        estimate = √(smallest_fitting × largest_below)

    `smallest_fitting` is the parameter count of the smallest baseline whose fit reaches
    `rule.over_fit`, and `largest_below` that of the next smaller one among the `models` tried.
    Without both, the estimate is null. Larger models that do not fit, for their learning rate say,
    do not move it.
    """
    table = classify_regimes(trials, rule).dropna(subset=["fit", "params"])
    baselines, points = table[table["variant"] == BASELINE], []
    for (space, size), rows in baselines.groupby(["space", "profiling_size"]):
        params = rows["params"].astype(float)
        smallest = params[rows["fit"] >= rule.over_fit].min()
        below = params[~(params >= smallest)].max()
        estimate = np.sqrt(smallest * below).round()
        points.append((space, size, rows["model"].nunique(), below, smallest, estimate))
    names = ["space", "profiling_size", "models", "largest_below", "smallest_fitting", "estimate"]
    return pd.DataFrame(points, columns=names)


def _fit(trials: pd.DataFrame, accuracy: str) -> "pd.Series[float]":
    """`RegimeRule`'s fit, from the named accuracy column.

    Without `majority_rate`, nine classes are taken for Hamming weights, and others as uniform.
    """
    classes = trials["classes"]
    typical = (1 / classes).mask(classes == 9, _BYTE_WEIGHT_MAJORITY)
    majority = column(trials, "majority_rate").fillna(typical)
    gained = (column(trials, accuracy) - majority) / (1 - majority)
    return gained.where((trials["status"] == Status.OK) & (majority < 1))


def _train_longer(trials: pd.DataFrame, rule: RegimeRule) -> "pd.Series[str]":
    is_large = column(trials, "params") >= _LARGE_RATIO * trials["profiling_size"]
    # Where a sweep's wider networks fit in as many epochs, it has measured what the others lack.
    fits = is_width_sweep(trials) & (_fit(trials, "train_accuracy") >= rule.over_fit)
    curves = [trials[name] for name in ("space", "variant", "profiling_size")]
    is_large &= ~fits.groupby(curves).transform("any")
    # Early stopping would end it at the same epoch again.
    stopped_itself = column(trials, "epochs_trained") < pd.to_numeric(
        column(trials, "epochs"), errors="coerce"
    )
    may_fit = (regime_of(trials, rule) == Regime.UNDER) & is_large & ~stopped_itself
    fall = column(trials, "late_loss_fall")
    answer = pd.Series(TrainLonger.NO.value, index=trials.index)
    answer[may_fit & (fall >= STILL_FALLING)] = TrainLonger.YES.value
    answer[may_fit & fall.isna()] = TrainLonger.MAYBE.value
    return answer


def _evidence(rule: RegimeRule, status: str, regime: Any, fit: float, ratio: float) -> str:
    """Why a training has its regime, in words. `ratio` is its parameters per trace."""
    if status != Status.OK:
        return f"{status}: no regime"
    if pd.isna(regime):
        return "train_accuracy or classes is unknown"
    per_trace = f"{ratio:.2g}" if ratio < 10 else f"{ratio:,.0f}"
    size = "" if np.isnan(ratio) else f", with {per_trace} parameters per trace"
    if regime == Regime.UNDER:
        return f"fit {max(fit, 0):.0%} is below {rule.under_fit:.0%}{size}"
    if fit < rule.over_fit:
        return f"fit {fit:.0%} is between {rule.under_fit:.0%} and {rule.over_fit:.0%}{size}"
    too_few = f", fewer than {rule.over_ratio:g}" if regime == Regime.CRITICAL else ""
    return f"fit {fit:.0%} reaches {rule.over_fit:.0%}{size}{too_few}"


def _behaviours(trials: pd.DataFrame, rule: RegimeRule) -> "pd.Series[Any]":
    rows = outcomes(trials)
    fit = _fit(rows, "train_accuracy")
    gap = fit - _fit(rows, "val_accuracy")
    overfits = fit >= rule.over_fit
    tends = (gap >= rule.gap) | (gap.isna() & (fit >= rule.under_fit))
    recovered = rows["recovered"]
    conditions = [overfits & recovered, tends & recovered, overfits | tends, recovered, ~recovered]
    names = np.select(conditions, [each.value for each in Behaviour], default="")
    return pd.Series(names, index=rows.index).where(fit.notna())
