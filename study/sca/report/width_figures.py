"""Figures of a width sweep."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from study.analysis.peaks import Peak
from study.reporting.colours import GREY
from study.reporting.drawing import Picture, log_scale, panels, saved, short
from study.sca.report.findings import Findings, select
from study.sca.report.population_figures import OFF_SCALE, size_colours, tn_axis
from study.sca.rows import BASELINE

_MOST_TICKS = 12
_REMEDIES_PER_FIGURE = 3
_STAR: Any = {"marker": "*", "linestyle": "", "markersize": 14, "markeredgecolor": "black"}
_INTERPOLATION: Any = {"linestyle": ":", "linewidth": 1.4}


def width_figure(findings: Findings, space: str) -> Picture | None:
    """TN, training error and validation loss against width, with a line per size."""
    points = select(findings.tables["widths"], space=space, variant=BASELINE)
    if points.empty:
        return None
    titles = {"train_error": "Training error", "val_loss": "Validation loss"}
    titles = {name: title for name, title in titles.items() if points[name].notna().any()}
    ratios: Any = [2.4, *[1] * len(titles)]
    figure, (main, *others) = panels(len(ratios), 4.0, width_ratios=ratios, wspace=0.2, top=0.86)
    colours = size_colours(points["profiling_size"])
    measure = _attack_panel(main, findings, points, colours)
    main.set(title=measure, ylabel="")
    for axes, (name, title) in zip(others, titles.items(), strict=True):
        for size, line in points.groupby("profiling_size"):
            axes.plot(line["width"], line[name], "-o", color=colours[size], markersize=3)
            _interpolation_line(axes, line, colours)
        _width_axis(axes, points, _MOST_TICKS // 3)
        axes.set_title(title)
    figure.legend(handles=_legend(colours), loc="upper center", ncols=6, frameon=False)
    return saved(
        figure,
        "One configuration at every width, without remedies: the mean over seeds, with its 95%"
        " band. At a hollow point, some seed did not break every set, so it needs more than shown.",
    )


def width_remedy_figures(findings: Findings, space: str) -> list[Picture]:
    """A panel per regularizer, beside the baseline."""
    points = select(findings.tables["widths"], space=space)
    plain, colours = select(points, variant=BASELINE), size_colours(points["profiling_size"])
    variants = [each for each in points["variant"].unique() if each != BASELINE]
    pictures = []
    for start in range(0, len(variants), _REMEDIES_PER_FIGURE):
        shown = variants[start : start + _REMEDIES_PER_FIGURE]
        figure, all_axes = panels(len(shown), 3.6, top=0.84, wspace=0.18)
        for axes, variant in zip(all_axes, shown, strict=True):
            own = select(points, variant=variant)
            _attack_panel(axes, findings, own, colours, plain, _MOST_TICKS // len(shown) + 2)
            axes.set_title(variant)
            axes.yaxis.label.set_visible(axes is all_axes[0])
        handles = [*_legend(colours), Line2D([], [], color=GREY, linestyle="--", label="baseline")]
        figure.legend(handles=handles, loc="upper center", ncols=7, frameon=False)
        pictures.append(saved(figure, "The same widths, sizes and seeds with each regularizer."))
    return pictures


def _attack_panel(
    axes: Axes,
    findings: Findings,
    points: pd.DataFrame,
    colours: dict[Any, Any],
    beside: pd.DataFrame | None = None,
    ticks: int = _MOST_TICKS,
) -> str:
    """Draws TN or, if no training of the sweep recovers the key, GE. Returns which, as a title."""
    space, variant = points[["space", "variant"]].iloc[0]
    attacked = select(findings.attacked, space=space)
    has_tn, budget = attacked["recovered"].any(), attacked["budget"].max()

    def heights(line: pd.DataFrame) -> Any:
        unrecovered = line["seeds_recovered"] == 0
        return line["tn"].mask(unrecovered, budget * OFF_SCALE) if has_tn else line["ge"]

    for size, line in () if beside is None else beside.groupby("profiling_size"):
        axes.plot(line["width"], heights(line), "--", color=colours[size], linewidth=1, alpha=0.7)
    peaks = select(findings.tables["peaks"], space=space, variant=variant, peak=Peak.REAL)
    for size, line in points.groupby("profiling_size"):
        colour, widths, shown = colours[size], line["width"], heights(line)
        axes.plot(widths, shown, "-o", color=colour, markersize=4)
        _interpolation_line(axes, line, colours)
        if has_tn:
            has_band, bounded = line["seeds_recovered"] > 0, line["at_least"]
            low, high = (
                line[end].clip(1, budget).where(has_band, shown) for end in ("tn_low", "tn_high")
            )
            axes.fill_between(widths, low, high, color=colour, alpha=0.17, linewidth=0)
            axes.plot(widths[bounded], shown[bounded], "o", color=colour, markerfacecolor="white")
        top = widths.isin(select(peaks, profiling_size=size)["width"])
        axes.plot(widths[top], shown[top], color=colour, **_STAR)
    _width_axis(axes, points, ticks)
    if has_tn:
        tn_axis(axes, budget, reaches_budget=not attacked["recovered"].all())
        return "Attack traces needed to recover the key"
    log_scale(axes, "y")
    axes.set_ylabel("Guessing entropy")
    return "Guessing entropy: no training recovered the key"


def _interpolation_line(axes: Axes, line: pd.DataFrame, colours: dict[Any, Any]) -> None:
    """The sizes' dots take turns, so that two at one width both show."""
    size, width = line[["profiling_size", "interpolation_width"]].iloc[0]
    dots = 2 * list(colours).index(size), (1.3, 2 * len(colours) - 1.3)
    axes.axvline(width, color=colours[size], **_INTERPOLATION | {"linestyle": dots})


def _width_axis(axes: Axes, points: pd.DataFrame, most_ticks: int) -> None:
    log_scale(axes, "x")
    widths = sorted(set(points["width"]))
    ticks = widths[:: math.ceil(len(widths) / most_ticks)]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set_xlabel("Width")


def _legend(colours: dict[Any, Any]) -> list[Line2D]:
    lines = [
        Line2D([], [], color=colour, label=f"{short(size)} profiling traces")
        for size, colour in colours.items()
    ]
    return [
        *lines,
        Line2D([], [], color=GREY, label="interpolation point", **_INTERPOLATION),
        Line2D([], [], color="white", label="peak beyond seed noise", **_STAR | {"markersize": 10}),
    ]
