"""The robustness page's figures."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from study.reporting.colours import BLUE, GREEN, GREY, ORANGE, RED, REGIME_COLOURS
from study.reporting.drawing import Picture, log_scale, panels, saved, short
from study.robustness.capacity import Capacity
from study.robustness.curves import WORST, broken, epsilons
from study.robustness.report.spaces import Space
from study.robustness.report.wording import ATTACKS, interpolation, norm_name, seeds_note
from study.robustness.rows import WidthKey


def draw(space: Space) -> dict[str, Picture | None]:
    """A space's figures, by the names that the template uses."""
    return {
        "capacity": _capacity_figure(space.capacity),
        "curves": _curve_figure(space.capacity),
        "area": _area_figure(space.capacity),
        "samples": _sample_figure(space),
    }


def _capacity_figure(capacity: Capacity) -> Picture:
    figure, (axes,) = panels(1, height=3.0)
    for column, label, colour in (("train_error", "Training", GREEN), ("test_error", "Test", RED)):
        _line(axes, capacity.widths, "params", column, colour, label)
    _against_parameters(axes, capacity, "Clean error")
    caption = f"Training and test error. {interpolation(capacity)}{_bands(capacity)}"
    return saved(figure, caption)


def _curve_figure(capacity: Capacity) -> Picture:
    attacks = [*capacity.attacks, WORST] if len(capacity.attacks) > 1 else capacity.attacks
    views = [(name, "error_rate", ATTACKS[name]) for name in attacks]
    views.append((WORST, "error_among_correct", "Always-right images"))
    figure, all_axes = panels(len(views), height=3.6, right=0.87, wspace=0.08)
    colours = matplotlib.colormaps["viridis"](np.linspace(0.9, 0, len(capacity.widths)))
    for axes, (attack, column, title) in zip(all_axes, views, strict=True):
        points = capacity.curves[capacity.curves["attack"] == attack]
        for colour, (width, own) in zip(colours, points.groupby("width"), strict=True):
            _line(axes, own, "epsilon", column, colour, f"{width} ({short(own['params'].iloc[0])})")
        doubted = points[points["unreliable_seeds"] > 0]
        axes.plot(doubted["epsilon"], doubted[column], "x", color=RED, markersize=7)
        axes.set(title=title, xlabel=f"{norm_name(capacity)} budget", ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.tick_params(labelleft=axes is all_axes[0])
    all_axes[0].set_ylabel("Error")
    all_axes[-1].legend(title="Width (params)", loc="upper left", bbox_to_anchor=(1.02, 1))
    return saved(
        figure,
        "Error against the budget. The last panel is the worst case among the images that every"
        f" network gets right. A red cross is an unreliable point.{_bands(capacity)}",
    )


def _area_figure(capacity: Capacity) -> Picture:
    figure, (overall, among_correct) = panels(2, height=3.0)
    for name, colour in zip(capacity.attacks, (BLUE, ORANGE), strict=False):
        _line(overall, capacity.widths, "params", f"area_{name}", colour, ATTACKS[name])
    if len(capacity.attacks) > 1:
        _line(overall, capacity.widths, "params", "area", "black", ATTACKS[WORST])
    _line(among_correct, capacity.widths, "params", "area_among_correct", "black", ATTACKS[WORST])
    overall.set_title("All images")
    among_correct.set_title(f"The {capacity.always_correct.sum():,} that every network gets right")
    for axes in (overall, among_correct):
        _against_parameters(axes, capacity, "Mean error over the budgets")
    return saved(figure, f"The area under each curve against parameters.{_bands(capacity)}")


def _sample_figure(space: Space) -> Picture | None:
    first, last = space.capacity.rows[0], space.capacity.rows[-1]
    rows = [first] if first["width"] == last["width"] else [first, last]
    samples: list[Any] = [space.run.curves(WidthKey.of(row)).get("samples") for row in rows]
    if not all(samples):
        return None
    names = space.manifest["data"][first["space"]]["class_names"]
    labels = [str(names[each]) for each in samples[0]["labels"]]
    lines = [("Original", samples[0]["images"], labels)]
    for row, own in zip(rows, samples, strict=True):
        steps = (~broken(row, WORST)).sum(axis=0)
        titles = [
            f"{names[label]} at {epsilons(row)[step]:g}" if step < len(epsilons(row)) else "stands"
            for label, step in zip(own["predictions"], steps, strict=False)
        ]
        lines.append((f"Width {row['width']}", own["examples"], titles))
    figure = Figure(figsize=(10, 1.08 * len(lines)))
    margins = {"left": 0.03, "right": 0.995, "bottom": 0.02, "top": 1 - 0.2 / len(lines)}
    margins["hspace"] = 0.35
    grid = figure.subplots(len(lines), len(lines[0][1]), squeeze=False, gridspec_kw=margins)
    for line_axes, (name, images, titles) in zip(grid, lines, strict=True):
        for axes, image, title in zip(line_axes, images, titles, strict=True):
            axes.imshow(np.array(image, np.uint8).transpose(1, 2, 0), "gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize=7.5, loc="center", pad=3)
        line_axes[0].set_ylabel(name, fontsize=8)
    return saved(
        figure,
        "The first test images with their labels. Below: the example that broke each, with the"
        " class that it is taken for and the smallest budget that did it.",
    )


def _line(axes: Axes, table: pd.DataFrame, x: str, y: str, colour: Any, label: str) -> None:
    """Column `y` against column `x`, in a band from `<y>_low` to `<y>_high`."""
    axes.plot(table[x], table[y], "o-", color=colour, label=label, markersize=3, linewidth=1.3)
    low, high = table[f"{y}_low"], table[f"{y}_high"]
    axes.fill_between(table[x], low, high, color=colour, alpha=0.13, lw=0)


def _against_parameters(axes: Axes, capacity: Capacity, label: str) -> None:
    """Finishes a plot of errors against parameters, and shades each width by its regime."""
    params = capacity.widths["params"].to_numpy(float)
    left, right = params[0] / 1.2, params[-1] * 1.2
    axes.set_xlim(left, right)
    log_scale(axes, "x")
    edges = [left, *np.sqrt(params[:-1] * params[1:]), right]
    for start, stop, regime in zip(edges, edges[1:], capacity.widths["regime"], strict=False):
        axes.axvspan(start, stop, color=REGIME_COLOURS[regime], alpha=0.09, lw=0)
    if point := capacity.interpolation_point:
        axes.axvline(point, color=GREY, linestyle="--", label="Interpolation point")
    axes.set(xlabel="Parameters", ylabel=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _bands(capacity: Capacity) -> str:
    bands = " Bands are 95% intervals." if capacity.widths["seeds"].max() > 1 else ""
    return f" {seeds_note(capacity)}{bands}"
