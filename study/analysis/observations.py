"""The paper's general observations (section 4.5), each held against the table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from study.analysis.hyperparameters import baseline_regressions
from study.analysis.outcomes import MODEL, column, fair_baselines, is_width_sweep
from study.analysis.regimes import DEFAULT_RULE, RegimeRule, outcomes_with_regime
from study.analysis.regularization import regularizer_pairs
from study.analysis.sizes import FALSE_REGRESSION_RATE
from study.analysis.trends import Regression
from study.reporting.terms import ALPHA, Regime, Support

_FEWEST_TO_COMPARE = 3
_FEWEST_TO_GENERALISE = 10
_OBSERVATIONS = (
    "More profiling traces do not always improve a model.",
    "Under-parameterized models beat critical and over-parameterized ones.",
    "Over-parameterized models need more traces, unless regularized.",
    "Over-parameterized models are more prone to assumption error.",
    "Models in the critical regime are fragile.",
    "Hyperparameters matter more than the profiling size.",
)

Finding = tuple[Support, str]
"""How an observation stands, and the numbers behind that."""


def paper_observations(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """Whether these trials bear out each general observation of the paper's section 4.5.

    A row per `observation`, with its `standing` (supported, contradicted or undecided) and the
    `evidence` in words. Each has its own test at 5%, over the randomly drawn models that were
    swept, without their screening rows.
    """
    is_guided = column(trials, "search") == "optuna"
    drawn = trials[~is_guided & ~is_width_sweep(trials)]
    fair = fair_baselines(outcomes_with_regime(drawn, rule))
    models = _models(fair)
    swept = baseline_regressions(drawn, rule).merge(models, on=MODEL)
    findings = [
        _more_data(swept),
        _needs_fewer(models, [Regime.CRITICAL, Regime.OVER]),
        _with_mended(_needs_fewer(models, [Regime.OVER]), regularizer_pairs(drawn, rule)),
        _regresses_more(swept, Regime.OVER, [Regime.UNDER]),
        _regresses_more(swept, Regime.CRITICAL, [Regime.UNDER, Regime.OVER]),
        _hyperparameters_matter(fair),
    ]
    if drawn.empty:
        sample = "guided sample" if is_guided.any() else "width sweep"
        reason = f"A {sample} does not support statements about random models."
        findings = [(Support.UNDECIDED, reason)] * len(findings)
    judged = zip(_OBSERVATIONS, findings, strict=True)
    table = [(claim, standing.value, numbers) for claim, (standing, numbers) in judged]
    return pd.DataFrame(table, columns=["observation", "standing", "evidence"])


def _models(fair: pd.DataFrame) -> pd.DataFrame:
    """Per model, its commonest `regime` and its mean `percentile` of TN.

    A training's percentile is (rank − ½) / count among those of its space and size, so that spaces
    can be pooled and unrecovered keys simply rank last.
    """
    peers = fair.groupby(["space", "profiling_size"])["effort"]
    percentile = (peers.rank() - 0.5) / peers.transform("count")
    counts = fair.dropna(subset="regime").value_counts(["unit", "regime"]).reset_index()
    commonest = counts.drop_duplicates("unit")[["unit", "regime"]]
    mean = percentile.groupby(fair["unit"]).transform("mean")
    models = fair[[*MODEL, "unit"]].assign(percentile=mean).drop_duplicates("unit")
    return models.merge(commonest, on="unit", how="left")


def _decide(p_value: float, agrees: bool) -> Support:
    """`agrees` says whether the difference lies in the direction that the paper observes."""
    if p_value <= ALPHA:
        return Support.SUPPORTED if agrees else Support.CONTRADICTED
    return Support.UNDECIDED


def _more_data(models: pd.DataFrame) -> Finding:
    """Whether more data hurts more models than seed noise explains.

    A one-sided binomial test of the hurt models, against the rate at which noise alone makes one.
    Only many models without even a seeming setback contradict the observation.
    """
    if models.empty:
        return Support.UNDECIDED, "No model that was trained at two sizes recovered the key."
    count, hurt = len(models), int(models["regressed"].sum())
    seeming = int((models["regression"] != Regression.NONE).sum())
    numbers = f"{seeming} of {count} models seemed worse at a larger size"
    if not _can_be_judged(models):
        return Support.UNDECIDED, f"{numbers}. Seed noise is unmeasured."
    numbers += f", and more data hurt {hurt} of them beyond seed noise."
    by_chance = ALPHA if models["retrained"].any() else FALSE_REGRESSION_RATE
    if stats.binom.sf(hurt - 1, count, by_chance) <= ALPHA:
        return Support.SUPPORTED, numbers
    none_worse = seeming == 0 and count >= _FEWEST_TO_GENERALISE
    return Support.CONTRADICTED if none_worse else Support.UNDECIDED, numbers


def _can_be_judged(models: pd.DataFrame) -> bool:
    return bool((models["seeds_measured"] | models["retrained"]).any())


def _too_few(first: int, name: str, second: int, others: Sequence[Regime]) -> str | None:
    """Why groups of these sizes cannot be compared, if they cannot."""
    if first + second == 0:
        return "No swept model of these regimes has an attack result. Regimes need train_accuracy."
    if min(first, second) < _FEWEST_TO_COMPARE:
        return f"Too few models to compare: {first} {name}, {second} {' or '.join(others)}."
    return None


def _needs_fewer(models: pd.DataFrame, others: Sequence[Regime]) -> Finding:
    """Whether under-parameterized models need fewer traces than those of the `others` regimes.

    A two-sided Mann–Whitney U test on the percentiles of `_models`. U / (n₁ × n₂) is the share of
    pairings that the under-parameterized model wins.
    """
    under = models.loc[models["regime"] == Regime.UNDER, "percentile"].dropna()
    rest = models.loc[models["regime"].isin(others), "percentile"].dropna()
    if too_few := _too_few(len(under), Regime.UNDER, len(rest), others):
        return Support.UNDECIDED, too_few
    test = stats.mannwhitneyu(rest, under)
    wins = float(test.statistic) / (len(under) * len(rest))
    p_value = float(np.nan_to_num(test.pvalue, nan=1))
    return _decide(p_value, wins > 0.5), (
        f"Of {len(under)} under-parameterized and {len(rest)} {' or '.join(others)} models, the"
        f" former needs fewer traces in {wins:.0%} of pairings (p = {p_value:.2g})."
    )


def _with_mended(finding: Finding, pairs: pd.DataFrame) -> Finding:
    """Adds how many over-parameterized models recover the key with some regularizer."""
    standing, numbers = finding
    mended = pairs[pairs["regime"] == Regime.OVER].groupby("unit")["recovered_remedy"].any()
    if len(mended):
        share = f"{mended.sum()} of {len(mended)}"
        numbers += f" With a regularizer, {share} over-parameterized models recover the key."
    return standing, numbers


def _regresses_more(models: pd.DataFrame, regime: Regime, others: Sequence[Regime]) -> Finding:
    """Whether more data hurts the models of `regime` more often than those of the `others`.

    Fisher's exact test, two-sided, on the 2 × 2 table of group against having regressed.
    """
    own = models.loc[models["regime"] == regime, "regressed"]
    rest = models.loc[models["regime"].isin(others), "regressed"]
    if too_few := _too_few(len(own), regime, len(rest), others):
        return Support.UNDECIDED, too_few
    if not _can_be_judged(models):
        return Support.UNDECIDED, "Seed noise is unmeasured, so no model is known to be hurt."
    counts = np.array([[each.sum(), (~each).sum()] for each in (own, rest)])
    p_value = float(stats.fisher_exact(counts).pvalue)
    return _decide(p_value, own.mean() > rest.mean()), (
        f"More data hurt {own.sum()} of {len(own)} {regime} models,"
        f" against {rest.sum()} of {len(rest)} {' or '.join(others)} (p = {p_value:.2g})."
    )


def _hyperparameters_matter(fair: pd.DataFrame) -> Finding:
    """Whether log TN varies more between models than between one model's sizes.

    Per model, with log TN averaged over its seeds, and n models at a size:

        between = mean over its sizes of (log TN − the mean of the n)² × n / (n − 1)
        within  = variance of log TN over its sizes

    The test is a two-sided percentile bootstrap, over models, of the mean of between − within. An
    unrecovered key counts at the budget, which can only narrow both spreads.
    """
    logs = np.log(fair["effort"].where(fair["recovered"], fair["budget"]).astype(float))
    seeds = fair.assign(log=logs).groupby(["space", "unit", "profiling_size"])["log"]
    cells = seeds.mean().dropna().reset_index()
    peers = cells.groupby(["space", "profiling_size"])["log"]
    count = peers.transform("count")
    cells["between"] = (cells["log"] - peers.transform("mean")) ** 2 * count / (count - 1)
    spreads = cells.groupby("unit").agg(between=("between", "mean"), within=("log", "var")).dropna()
    if len(spreads) < _FEWEST_TO_GENERALISE or not spreads.to_numpy().any():
        needed = f"{_FEWEST_TO_GENERALISE} models whose TN varies at two sizes beyond the screen"
        return Support.UNDECIDED, f"It takes {needed}."
    differences = (spreads["between"] - spreads["within"]).to_numpy()
    resampled = np.random.default_rng(0).choice(differences, (2000, len(differences))).mean(axis=1)
    p_value = 2 * min((resampled <= 0).mean(), (resampled >= 0).mean())
    between, within = np.exp(np.sqrt(spreads.mean()))
    return _decide(p_value, differences.mean() > 0), (
        f"Among {len(spreads)} swept models, TN typically varies by a factor of {between:.2f}"
        f" between models and of {within:.2f} between sizes. The screen removed the worst models."
    )
