"""Figures that compare the regularizers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from study.analysis.regularization import ALL, UNDECIDED
from study.reporting.cells import records
from study.reporting.colours import GREEN, GREY, RED, REGIME_COLOURS
from study.reporting.drawing import Picture, log_scale, panels, saved
from study.sca.report.findings import Findings
from study.sca.report.remedy_wording import is_informative
from study.sca.variants import strength_text

_MOST_REMEDIES = 40
_FURTHEST = 16
"""A ratio beyond this factor is drawn at it."""
_BOUND_MARKERS = {"≥": "^", "≤": "v"}


def remedy_figure(findings: Findings) -> Picture | None:
    """A forest plot of the regularizers' TN ratios, with the keys that each gained and lost."""
    rows = findings.overall_remedies.head(_MOST_REMEDIES)
    is_shown = np.array([is_informative(row) for row in records(rows)], dtype=bool)
    if not is_shown.any():
        return None
    several = rows["space"].nunique() > 1
    names = rows["space"] + ": " + rows["variant"] if several else rows["variant"]
    margins = {"left": 0.24 if several else 0.14, "right": 0.84}
    figure, (axes,) = panels(1, height=1.1 + 0.3 * len(rows), **margins)
    colours = {"helps": GREEN, "hurts": RED, UNDECIDED: GREY}
    reach = _reach(rows[is_shown])
    for level, row in enumerate(records(rows)):
        colour, keys = (
            colours[row["effect"]],
            f"{row['keys_gained']} gained, {row['keys_lost']} lost",
        )
        axes.text(
            1.02, level, keys, va="center", color=colour, transform=axes.get_yaxis_transform()
        )
        if is_shown[level]:
            ends = np.clip([row["low"], row["high"]], 1 / reach, reach)
            axes.plot(ends, [level, level], color=colour, linewidth=2)
            marker = {"≥": ">", "≤": "<"}.get(row["bound"], "o")
            axes.plot(_clipped(row["tn_ratio"]), level, marker, color=colour)
    axes.text(1.02, 1, "Keys", va="bottom", transform=axes.transAxes)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(1 / reach, reach), ylim=(len(rows) - 0.5, -0.5))
    log_scale(axes, "x")
    axes.set_yticks(range(len(rows)), [name[-(36 if several else 20) :] for name in names])
    axes.set_xlabel("Attack traces needed, over the baseline's (left of 1 is better)")
    return saved(
        figure,
        "TN ratios with 95% intervals, where the pairs give one. Grey: undecided after allowing for"
        " the number of comparisons.",
    )


def strength_figure(curve: pd.DataFrame) -> Picture:
    """The TN ratio and the keys gained and lost against strength, per regime of the baseline.

    `curve` is one of `strength_curves`.
    """
    strengths = sorted(curve["strength"].unique())
    curve = curve.assign(
        place=np.searchsorted(strengths, curve["strength"]),
        is_shown=[is_informative(row) for row in records(curve)],
    )
    # With a single regime, the line over all of them would be the same one.
    if curve["regime"].nunique() == 2 and len(curve[curve["regime"] == ALL]) * 2 == len(curve):
        curve = curve[curve["regime"] != ALL]
    figure, (ratios, keys) = panels(2, top=0.83)
    reach, regimes = _reach(curve[curve["is_shown"]]), list(curve.groupby("regime", sort=False))
    step = 0.8 / len(regimes)
    for index, (regime, own) in enumerate(regimes):
        colour, offset = REGIME_COLOURS.get(str(regime), "black"), index - (len(regimes) - 1) / 2
        _ratio_line(ratios, own.assign(place=own["place"] + offset * step / 4), colour, reach)
        bars: Any = {"x": own["place"] + offset * step, "width": 0.9 * step, "color": colour}
        label = f"{regime} ({own['pairs'].max():,} pairs)"
        keys.bar(height=own["keys_gained"], label=label, **bars)
        keys.bar(height=-own["keys_lost"], alpha=0.55, **bars)
    ratios.axhline(1, color="black", linewidth=0.8)
    ratios.set(ylim=(1 / reach, reach), title="TN over the baseline's (below 1 is better)")
    log_scale(ratios, "y")
    most = 1.1 * max(curve["keys_gained"].max(), curve["keys_lost"].max(), 1)
    keys.axhline(0, color="black", linewidth=0.8)
    keys.set(ylim=(-most, most), title="Keys gained (up) and lost (down)")
    keys.yaxis.set_major_locator(MaxNLocator(integer=True, symmetric=True))
    keys.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{abs(value):g}"))
    for axes in (ratios, keys):
        axes.set_xticks(range(len(strengths)), map(strength_text, strengths))
        axes.set(xlim=(-0.5, len(strengths) - 0.5), xlabel=f"Strength of {curve['remedy'].iloc[0]}")
    figure.legend(loc="upper right", ncols=len(regimes))
    return saved(
        figure,
        "By the regime of the baseline, with 95% intervals. A filled point is a clear effect, a"
        " triangle is a bound, and a ratio that the pairs leave unknown has no point.",
    )


def _ratio_line(axes: Axes, points: pd.DataFrame, colour: str, reach: float) -> None:
    axes.plot(points["place"], _clipped(points["tn_ratio"].where(points["is_shown"])), color=colour)
    for row in records(points[points["is_shown"]]):
        if not row["bound"]:
            ends = np.clip([row["low"], row["high"]], 1 / reach, reach)
            axes.plot([row["place"]] * 2, ends, color=colour, linewidth=1, alpha=0.6)
        face = "white" if row["effect"] == UNDECIDED else colour
        marker = _BOUND_MARKERS.get(row["bound"], "o")
        axes.plot(row["place"], _clipped(row["tn_ratio"]), marker, color=colour, mfc=face)


def _clipped(ratio: Any) -> Any:
    return np.clip(ratio, 1 / _FURTHEST, _FURTHEST)


def _reach(rows: pd.DataFrame) -> float:
    """The factor either side of 1 that an axis needs for these ratios and their intervals."""
    ends = rows.loc[rows["bound"] == "", ["low", "high"]].to_numpy(float).ravel()
    logs = np.abs(np.log(_clipped(np.append(ends, rows["tn_ratio"].to_numpy(float)))))
    return float(np.exp(1.1 * np.nanmax(logs, initial=0.7)))
