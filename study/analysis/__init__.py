"""The statistics of a side-channel study: dataframe in, dataframe out.

Start with `load_trials`, whose table the other functions take. None of them needs torch, Ray or
traces. docs/report.md describes the results. These terms recur:

  GE        guessing entropy: the key's mean rank, from 1. Below 2 the key is recovered.
  TN        the attack traces needed to recover the key. Lower is a stronger attack.
  budget    the most attack traces tried. An unrecovered key's TN is only known to exceed it.
  size      the number of profiling traces.
  variant   how a model was trained: as the baseline, with a regularizer, or with a tweak.
  screen    every model's first training, which decides whether it is swept: trained again at
            other sizes. A swept model was chosen for a good screening row, so tests leave it out.

"The paper" is Rezaeezade, Perin and Picek, "To Overfit, Or Not to Overfit: Improving the
Performance of Deep Learning-based SCA".
"""

from study.analysis.hyperparameters import hyperparameter_effects
from study.analysis.observations import paper_observations
from study.analysis.peaks import find_peaks
from study.analysis.regimes import RegimeRule, classify_regimes, interpolation_points
from study.analysis.regularization import compare_regularizers
from study.analysis.repairs import compare_tweaks
from study.analysis.sizes import size_summary
from study.analysis.sources import load_trials
from study.analysis.trends import data_effect, find_trends
from study.analysis.verdicts import verdict_table
from study.analysis.widths import width_curves

__all__ = [
    "RegimeRule",
    "classify_regimes",
    "compare_regularizers",
    "compare_tweaks",
    "data_effect",
    "find_peaks",
    "find_trends",
    "hyperparameter_effects",
    "interpolation_points",
    "load_trials",
    "paper_observations",
    "size_summary",
    "verdict_table",
    "width_curves",
]
