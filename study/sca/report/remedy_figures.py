"""Figures that compare the regularizers."""

import numpy as np

from study.reporting.colours import GREEN, GREY, RED
from study.reporting.drawing import Picture, log_scale, panels, saved
from study.sca.report.findings import Findings

_MOST_REMEDIES = 40


def remedy_figure(findings: Findings) -> Picture | None:
    """A forest plot of the regularizers' TN ratios."""
    rows = findings.overall_remedies.dropna(subset="tn_ratio").head(_MOST_REMEDIES)
    if rows.empty:
        return None
    several = rows["space"].nunique() > 1
    names = rows["space"] + ": " + rows["variant"] if several else rows["variant"]
    figure, (axes,) = panels(1, height=1.1 + 0.3 * len(rows), left=0.24 if several else 0.14)
    colours = {"helps": GREEN, "hurts": RED, "undecided": GREY}
    shown = rows[["tn_ratio", "low", "high"]].clip(1 / 16, 16)
    reach = 1.1 * max(float(np.nanmax(np.abs(np.log(shown)))), 0.7)
    for level, row in enumerate(rows.to_dict("records")):
        ends = np.clip([row["low"], row["high"]], np.exp(-reach), np.exp(reach))
        axes.plot(ends, [level, level], color=colours[row["effect"]], linewidth=2)
        marker = {"≥": ">", "≤": "<"}.get(row["bound"], "o")
        axes.plot(np.clip(row["tn_ratio"], 1 / 16, 16), level, marker, color=colours[row["effect"]])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=np.exp([-reach, reach]), ylim=(len(rows) - 0.5, -0.5))
    log_scale(axes, "x")
    axes.set_yticks(range(len(rows)), [name[-(36 if several else 20) :] for name in names])
    axes.set_xlabel("Attack traces needed, over the baseline's (left of 1 is better)")
    return saved(
        figure,
        "TN ratios with 95% intervals. Grey: undecided after allowing for the number of"
        " comparisons.",
    )
