"""Figures that show all models of a space."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from study.analysis.outcomes import column
from study.analysis.trends import REGRESSED, Trend
from study.records.rows import Status
from study.reporting.colours import BLUE, GREY, RED, REGIME_COLOURS
from study.reporting.drawing import Picture, legend_above, log_scale, panels, saved, short
from study.sca.report.findings import Findings, select
from study.sca.rows import BASELINE

OFF_SCALE = 1.6
"""An unrecovered key is drawn this far above the budget."""
_MOST_TICKS = 9
_MOST_BINS = 16
_MEDIAN_FROM = 20
_TREND_GROUPS = {
    "helped or saturated": ((Trend.HELPED, Trend.SATURATED), BLUE),
    "worse at some size": (REGRESSED, RED),
    "neither": ((Trend.INCONCLUSIVE, Trend.NEVER_RECOVERED), GREY),
}


def size_figure(findings: Findings, space: str) -> Picture | None:
    """TN against profiling size: a line per swept model, coloured by its trend."""
    cells, trends = (_baselines(findings.tables[name], space) for name in ("sizes", "trends"))
    trend_by_model = trends[["model", "trend"]].astype({"model": cells["model"].dtype})
    cells = cells.merge(trend_by_model, on="model")
    budget = _baselines(findings.attacked, space)["budget"].max()
    if not np.isfinite(cells["tn"].astype(float)).any():
        return None
    figure, (axes,) = panels(1)
    cells["shown"] = cells["tn"].clip(upper=budget * OFF_SCALE)
    opacity, handles = _opacity(len(trends)), []
    for label, (members, colour) in _TREND_GROUPS.items():
        own = cells[cells["trend"].isin(members)]
        points = own[["profiling_size", "shown"]].astype(float)
        if lines := [rows.to_numpy() for _, rows in points.groupby(own["model"])]:
            axes.add_collection(LineCollection(lines, colors=colour, alpha=opacity, linewidths=1.3))
            axes.plot(*points.to_numpy().T, "o", color=colour, alpha=opacity, markersize=3)
            handles.append(Line2D([], [], color=colour, label=f"{label} ({len(lines)})"))
    if len(trends) >= _MEDIAN_FROM:
        medians = cells.groupby("profiling_size")["shown"].quantile(0.5, interpolation="higher")
        handles += axes.plot(medians, color="black", linewidth=2.5, label="median")
    tn_axis(axes, budget)
    size_axis(axes, cells["profiling_size"])
    legend_above(axes, handles=handles, ncols=4, borderaxespad=0)
    return saved(
        figure,
        "Attack traces needed against profiling traces, a line per swept model, without remedies.",
    )


def regime_figure(findings: Findings, space: str) -> Picture | None:
    """Each baseline by its parameters and profiling size, coloured by its regime."""
    rows = _baselines(findings.trials, space).assign(recovered=findings.attacked["recovered"])
    rows = rows[rows["regime"].notna() & column(rows, "params").notna()]
    rows = rows.drop_duplicates(["model", "profiling_size"])
    if rows.empty:
        return None
    figure, (axes,) = panels(1)
    sizes = np.sort(rows["profiling_size"].unique())
    levels = np.arange(len(sizes))
    rows["level"] = np.searchsorted(sizes, rows["profiling_size"])
    # Many models at one size would hide each other on a single line.
    if rows["model"].nunique() > 30:
        rows["level"] += np.random.default_rng(0).uniform(-0.22, 0.22, len(rows))
    dots: Any = {"marker": "o", "linestyle": "", "markersize": 7 if len(rows) < 150 else 3.5}
    for (regime, failed), own in rows.groupby(["regime", rows["recovered"].eq(False)]):
        colour = REGIME_COLOURS[str(regime)]
        face = "none" if failed else colour
        axes.plot(own["params"], own["level"], color=colour, markerfacecolor=face, **dots)
    handles = [
        Line2D([], [], marker="o", linestyle="", color=colour, label=name)
        for name, colour in REGIME_COLOURS.items()
    ]
    label = "one parameter per trace"
    handles += axes.plot(sizes, levels, ":|", color=GREY, markersize=14, label=label)
    points = select(findings.tables["interpolation"], space=space).dropna(subset="estimate")
    if len(points):
        heights = np.searchsorted(sizes, points["profiling_size"])
        style: Any = {"color": "black", "markersize": 4, "linewidth": 1}
        label = "interpolation point"
        handles += axes.plot(points["estimate"], heights, "--D", label=label, **style)
    log_scale(axes, "x")
    step = math.ceil(len(sizes) / _MOST_TICKS)
    axes.set_yticks(levels[::step], [short(size) for size in sizes[::step]])
    axes.set(xlabel="Parameters", ylabel="Profiling traces", ylim=(-0.5, len(sizes) - 0.5))
    legend_above(axes, handles=handles, ncols=5, borderaxespad=0)
    return saved(
        figure,
        "The regime of each model at each size, without remedies. A hollow point did not recover"
        " the key.",
    )


def descent_figure(findings: Findings, space: str) -> Picture | None:
    """Training error, validation loss and TN against parameters, to look for double descent."""
    rows = select(_baselines(findings.trials, space), status=Status.OK)
    budget = _baselines(findings.attacked, space)["budget"].max()
    effort = findings.attacked["effort"].reindex(rows.index).astype(float)
    measures = {
        "Training error": 1 - column(rows, "train_accuracy"),
        "Validation loss": column(rows, "val_loss"),
    }
    if effort.lt(np.inf).any():
        measures["Attack traces needed"] = effort.clip(upper=budget * OFF_SCALE)
    measures = {title: values for title, values in measures.items() if values.notna().any()}
    if not measures or column(rows, "params").nunique() < 2:
        return None
    figure, all_axes = panels(len(measures))
    colours = size_colours(rows["profiling_size"])
    for axes, (title, values) in zip(all_axes, measures.items(), strict=True):
        points = rows.assign(value=values).dropna(subset=["value", "params"])
        for size, own in points.groupby("profiling_size"):
            _points_and_medians(axes, own, colours[size])
        log_scale(axes, "x")
        if title == "Attack traces needed":
            tn_axis(axes, budget, reaches_budget=np.inf in effort.array)
        elif title == "Validation loss" and values.max() > 5 * values.min() > 0:
            log_scale(axes, "y")
        elif title == "Training error":
            axes.set_ylim(-0.03, 1.03)
        axes.set(title=title, xlabel="Parameters", ylabel="")
    handles = [Line2D([], [], color=colour, label=short(size)) for size, colour in colours.items()]
    columns = 1 + len(colours) // 5
    all_axes[0].legend(handles=handles, title="Profiling traces", title_fontsize=8, ncols=columns)
    return saved(
        figure,
        "Points are trainings without remedies, and lines their medians by parameter count. Larger"
        " sizes hold only the models that were swept.",
    )


def _points_and_medians(axes: Axes, points: pd.DataFrame, colour: Any) -> None:
    opacity = _opacity(len(points))
    axes.plot(points["params"], points["value"], "o", color=colour, markersize=3.5, alpha=opacity)
    if (count := points["params"].nunique()) > 1:
        # Few sizes of model get a bin each, since a peak can be one size wide.
        ranks = points["params"].rank(method="dense") - 1
        bins = ranks * min(_MOST_BINS, count) // count
        # Never between two values, since one may stand for an unrecovered key.
        medians = points.groupby(bins)[["params", "value"]].quantile(0.5, interpolation="higher")
        axes.plot(medians["params"], medians["value"], color=colour)


def size_colours(sizes: Any) -> dict[Any, Any]:
    """A colour per profiling size, darker for more traces."""
    ordered = sorted(set(sizes))
    shades = colormaps["viridis"](np.linspace(0.8, 0.05, len(ordered)))
    return dict(zip(ordered, shades, strict=True))


def size_axis(axes: Axes, sizes: Any) -> None:
    ordered = sorted(set(sizes))
    ticks = ordered[:: math.ceil(len(ordered) / _MOST_TICKS)]
    axes.set_xticks(ticks, [short(size) for size in ticks])
    axes.set_xlabel("Profiling traces")


def tn_axis(axes: Axes, budget: float, reaches_budget: bool = True) -> None:
    """A logarithmic TN axis, with a grey band above the budget for unrecovered keys."""
    log_scale(axes, "y")
    axes.set_ylabel("Attack traces needed (TN)")
    if not reaches_budget:
        return
    axes.set_ylim(min(axes.get_ylim()[0], budget / 2), budget * OFF_SCALE**1.6)
    log_scale(axes, "y")
    axes.axhspan(budget * 1.05, budget * OFF_SCALE**1.6, color="#f1f2f4", zorder=0.8)
    axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= budget])
    style: Any = {"va": "top", "color": "#5b6472", "fontsize": 7.5}
    axes.text(0.01, 0.995, "key not recovered", transform=axes.transAxes, **style)


def _baselines(table: pd.DataFrame, space: str) -> pd.DataFrame:
    return select(table, space=space, variant=BASELINE)


def _opacity(count: int) -> float:
    return float(np.clip(3 / np.sqrt(count), 0.1, 0.9))
