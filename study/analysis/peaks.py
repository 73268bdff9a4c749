"""Whether a width sweep shows double descent: a peak in TN, with better widths on both sides."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from study.analysis.censored import Floats
from study.analysis.regimes import DEFAULT_RULE, RegimeRule
from study.analysis.widths import LINE, width_curves
from study.reporting.terms import ALPHA
from study.sca.metrics.scores import NOTABLE_RATIO
from study.sca.rows import BASELINE

_BASELINE_SHARE = 0.8
"""Of the error rate; the remedies' curves share the rest."""
_FEWEST_WIDTHS = 3
_COLUMNS = (
    *(*LINE, "peak", "width", "params", "tn", "at_least", "height", "p_value"),
    *("narrower", "tn_narrower", "at_least_narrower", "wider", "tn_wider", "at_least_wider"),
    *("interpolation_width", "fits_from", "widest_fit"),
    *("remedy", "tn_at_baseline_peak"),
)


class Peak(StrEnum):
    REAL = "beyond seed noise"
    WITHIN_NOISE = "within seed noise"
    UNMEASURED = "seed noise unmeasured"
    NONE = "none"
    """No width needs notably more traces than both a narrower and a wider one."""
    HIDDEN = "none within the budget"
    """The same, but the widest does not recover the key, so a second descent would not show."""
    NO_KEY = "never recovered"
    TOO_FEW = "too few widths"


class Remedy(StrEnum):
    """What a regularizer does to its baseline's peak."""

    REMOVES = "removes it"
    LOWERS = "lowers it"
    MOVES = "moves it to wider networks"
    KEEPS = "keeps a peak"
    FLATTENS = "flattens it without a gain"
    LOSES_KEY = "does not recover the key"
    UNDECIDED = "undecided"


def find_peaks(trials: pd.DataFrame, rule: RegimeRule = DEFAULT_RULE) -> pd.DataFrame:
    """A row per curve of `width_curves`, with its `peak` (a `Peak`) and where that is.

    A width is a peak if it needs over 1.2 times the traces of a `narrower` and of a `wider` one.
    Its `height` is the smaller of the two ratios. It is beyond seed noise if both differences pass
    Welch's one-sided test on log TN. A curve of w widths that only falls, only rises, or falls and
    then rises has at most (w − 1)(w − 2) / 2 differences that could make a false peak. `p_value` is
    corrected for these and for the source's curves, so at most 5% of sources without a peak show
    one. The baselines have 0.8 of that rate.

    Where a baseline has such a peak, `remedy` (a `Remedy`) is given for each regularizer at that
    size. It *removes* the peak if it needs significantly fewer traces at that width, and its own
    curve has no peak at all. `fits_from` is the narrowest width whose fit reaches `rule.over_fit`.
    """
    sources = (own for _, own in trials.groupby("run", sort=False))
    rows = [row for own in sources for row in _peaks(width_curves(own, rule), rule)]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"remedy": object})
    whole = "width", "params", "narrower", "wider", "fits_from"
    return table.astype(dict.fromkeys(whole, "Int64"))


def _peaks(points: pd.DataFrame, rule: RegimeRule) -> Iterable[dict[str, Any]]:
    """Those of one source."""
    curves: dict[Any, pd.DataFrame] = dict(iter(points.groupby(LINE)))
    tested = Counter(key[1] == BASELINE for key, own in curves.items() if _can_be_tested(own))
    rows = {}
    for key, curve in curves.items():
        is_baseline = key[1] == BASELINE
        tests = tested[is_baseline] / (_BASELINE_SHARE if is_baseline else 1 - _BASELINE_SHARE)
        rows[key] = dict(zip(LINE, key, strict=True)) | _peak(curve, tests)
        rows[key]["interpolation_width"] = curve["interpolation_width"].iloc[0]
        rows[key]["widest_fit"] = curve["fit"].iloc[-1]
        rows[key]["fits_from"] = curve.loc[curve["fit"] >= rule.over_fit, "width"].min()
    pairs = {key: (key[0], BASELINE, key[2]) for key in rows if key[1] != BASELINE}
    pairs = {
        key: base for key, base in pairs.items() if rows.get(base, {}).get("peak") == Peak.REAL
    }
    for key, base in pairs.items():
        rows[key] |= _remedy(
            rows[key]["peak"], curves[key], curves[base], rows[base]["width"], len(pairs)
        )
    return rows.values()


def _can_be_tested(curve: pd.DataFrame) -> bool:
    return len(curve) >= _FEWEST_WIDTHS and bool(curve["seed_noise"].notna().any())


def _peak(curve: pd.DataFrame, tests: float) -> dict[str, Any]:
    """The tallest peak beyond seed noise, or else the tallest."""
    count, tn = len(curve), curve["tn"].to_numpy(float)
    if not curve["seeds_recovered"].any():
        return {"peak": Peak.NO_KEY.value}
    if count < _FEWEST_WIDTHS:
        return {"peak": Peak.TOO_FEW.value}
    ratios = tn[:, None] / tn
    p_values = _needs_more(curve) * tests * math.comb(count - 1, 2)
    is_notable = ratios > NOTABLE_RATIO
    for candidates in (is_notable & (p_values <= ALPHA), is_notable):
        sides = np.tril(ratios * candidates, -1), np.triu(ratios * candidates, 1)
        heights = np.minimum(*(side.max(axis=1) for side in sides))
        if heights.any():
            break
    else:
        return {"peak": (Peak.NONE if curve["seeds_recovered"].iloc[-1] else Peak.HIDDEN).value}
    top = int(heights.argmax())
    narrower, wider = (int(side[top].argmax()) for side in sides)
    p_value = float(np.minimum(p_values[top, [narrower, wider]].max(), 1))
    kind = Peak.REAL if p_value <= ALPHA else Peak.WITHIN_NOISE
    return {
        **curve.iloc[top][["width", "params", "tn", "at_least"]],
        "peak": (Peak.UNMEASURED if math.isnan(p_value) else kind).value,
        "height": heights[top],
        "p_value": p_value,
        "narrower": curve["width"].iloc[narrower],
        "tn_narrower": tn[narrower],
        "at_least_narrower": curve["at_least"].iloc[narrower],
        "at_least_wider": curve["at_least"].iloc[wider],
        "wider": curve["width"].iloc[wider],
        "tn_wider": tn[wider],
    }


def _needs_more(points: pd.DataFrame) -> Floats:
    """At [i, j], the p-value for point i needing more traces than point j. NaN with one seed.

    Each variance has a degree of freedom more than its seeds give, since the pooled one bounds it.
    """
    seeds, logs = points["seeds"].to_numpy(float), np.log(points["tn"].to_numpy(float))
    errors = points["seed_noise"].to_numpy(float) ** 2 / seeds
    both, parts = errors[:, None] + errors, errors**2 / seeds
    freedom = both**2 / (parts[:, None] + parts)
    return np.asarray(stats.t.sf((logs[:, None] - logs) / np.sqrt(both), freedom))


def _remedy(
    peak: str, curve: pd.DataFrame, baseline: pd.DataFrame, width: int, tests: int
) -> dict[str, Any]:
    """`peak` is what the remedy's own `curve` has, and `width` that of the baseline's peak."""
    at_peak = pd.concat(each[each["width"] == width] for each in (baseline, curve))
    if len(at_peak) < 2:
        return {"remedy": Remedy.UNDECIDED.value}
    before, after = at_peak["tn"]
    seems_better = before > NOTABLE_RATIO * after
    is_better = seems_better and _needs_more(at_peak)[0, 1] * tests <= ALPHA
    if peak == Peak.REAL:
        effect = Remedy.KEEPS
    elif not at_peak["seeds_recovered"].iloc[1]:
        effect = Remedy.LOSES_KEY
    elif is_better and NOTABLE_RATIO * curve.loc[curve["width"] > width, "tn"].max() >= before:
        effect = Remedy.MOVES
    elif is_better:
        effect = Remedy.REMOVES if peak == Peak.NONE else Remedy.LOWERS
    else:
        effect = Remedy.FLATTENS if peak == Peak.NONE and not seems_better else Remedy.UNDECIDED
    return {"remedy": effect.value, "tn_at_baseline_peak": after}
