"""Every analysis of some sources, computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from study import analysis
from study.analysis.outcomes import is_width_sweep, outcomes, scored
from study.analysis.regimes import RegimeRule
from study.analysis.regularization import ALL
from study.analysis.sources import Source, combine
from study.analysis.verdicts import NamedVerdicts, attack_table, tabulate, verdicts
from study.analysis.whole_key import WholeKey, whole_keys
from study.analysis.yardsticks import Yardstick, network_table, yardsticks
from study.sca.metrics.scores import Score
from study.sca.rows import BASELINE


def select(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have these values."""
    for name, value in values.items():
        table = table[table[name] == value]
    return table


@dataclass(frozen=True)
class Findings:
    sources: Sequence[Source]
    rule: RegimeRule
    trials: pd.DataFrame
    attacked: pd.DataFrame
    """The rows of `outcomes`, with their `regime` and `fit`."""
    verdicts: NamedVerdicts
    """Each source's strongest, and then those on the bytes that were studied."""
    whole_keys: Sequence[tuple[str, WholeKey]]
    yardsticks: Sequence[Yardstick]
    """For those of `verdicts` that weigh a network."""
    tables: dict[str, pd.DataFrame]
    """By file name. A table is empty if the columns do not allow it."""

    @classmethod
    def of(cls, sources: Sequence[Source], rule: RegimeRule, score: str | None) -> "Findings":
        trials = combine(sources, score)
        regimes = analysis.classify_regimes(trials, rule)
        named = verdicts(sources)
        keys = [
            (source.name, whole)
            for source in sources
            if source.run
            for whole in whole_keys(source.run, [v for name, v in named if name == source.name])
        ]
        ranks = [whole.ranks.assign(run=name, key=whole.secret) for name, whole in keys]
        measures = yardsticks(sources, named)
        tables = {
            "verdicts": tabulate(named, sources),
            "attacks": attack_table(named),
            "networks": network_table(measures),
            "key_rank": pd.concat(ranks) if ranks else pd.DataFrame(),
            "sizes": analysis.size_summary(trials, rule),
            "regimes": regimes if "train_accuracy" in trials else regimes.iloc[:0],
            "interpolation": analysis.interpolation_points(trials, rule),
            "widths": analysis.width_curves(trials, rule),
            "peaks": analysis.find_peaks(trials, rule),
            "trends": analysis.find_trends(trials, rule),
            "data_effect": analysis.data_effect(trials),
            "regularization": analysis.compare_regularizers(trials, rule),
            "tweaks": analysis.compare_tweaks(trials),
            "hyperparameters": analysis.hyperparameter_effects(trials, rule),
            "observations": analysis.paper_observations(trials, rule),
        }
        trials = trials.assign(regime=regimes["regime"], fit=regimes["fit"])
        leading = dict(reversed(named))
        shown = [(name, each) for name, each in named if each.is_studied or each is leading[name]]
        in_full = {id(each) for _, each in shown}
        keys = [(name, whole) for name, whole in keys if set(map(id, whole.verdicts)) - in_full]
        measures = [each for each in measures if id(each.verdict) in in_full]
        return cls(sources, rule, trials, outcomes(trials), shown, keys, measures, tables)

    def source(self, name: str) -> Source:
        return next(source for source in self.sources if source.name == name)

    @property
    def overall_remedies(self) -> pd.DataFrame:
        """The regularizers' rows over all regimes, and over all spaces where they are pooled."""
        rows = select(self.tables["regularization"], regime=ALL)
        pooled = select(rows, space=ALL)
        apart = rows[rows["space"].isin(self.trials.loc[is_width_sweep(self.trials), "space"])]
        return pd.concat([pooled, apart]) if len(pooled) else rows

    @property
    def model_trends(self) -> pd.DataFrame:
        """The baselines' trends, without those of a width sweep."""
        trends = select(self.tables["trends"], variant=BASELINE)
        return trends[trends["space"].isin(self.trials.loc[~is_width_sweep(self.trials), "space"])]

    @cached_property
    def other_score_sizes(self) -> pd.DataFrame:
        """The size summary under the other score, where the source has both."""
        other = self.trials["score"].map({each: each.other.value for each in Score})
        swapped = self.trials.assign(score=other)
        has_result = scored(swapped, "tn").notna() | scored(swapped, "ge").notna()
        has_other = has_result.groupby(swapped["space"]).transform("any")
        return analysis.size_summary(swapped[has_other], self.rule)

    @property
    def spaces(self) -> list[str]:
        return list(self.trials["space"].unique())
