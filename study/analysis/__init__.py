"""Dataframe in, dataframe out. Needs neither torch, Ray nor traces. See docs/report.md."""

from study.analysis.hyperparameters import hyperparameter_effects
from study.analysis.observations import paper_observations
from study.analysis.regimes import RegimeRule, classify_regimes, interpolation_points
from study.analysis.regularization import compare_regularizers
from study.analysis.repairs import compare_tweaks
from study.analysis.sizes import size_summary
from study.analysis.sources import load_trials
from study.analysis.trends import data_effect, find_trends
from study.analysis.verdicts import verdict_table

__all__ = [
    "RegimeRule",
    "classify_regimes",
    "compare_regularizers",
    "compare_tweaks",
    "data_effect",
    "find_trends",
    "hyperparameter_effects",
    "interpolation_points",
    "load_trials",
    "paper_observations",
    "size_summary",
    "verdict_table",
]
