"""The plot of `analyze.py traces`."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.reporting.colours import GREY
from study.reporting.drawing import Picture, legend_above, report_style, saved
from study.sca.intake.survey import MASK, SnrTest, Survey

_MOST_POINTS = 2000
_MOST_NAMED = 4


def snr_figure(found: Survey, stored: Callable[[int], int]) -> Picture:
    """A panel per leakage model. `stored` gives a sample's position in the file."""
    kinds = list(dict.fromkeys(test.leakage for test in found.tests))
    with report_style():
        figure = Figure(figsize=(10, 0.6 + 2 * len(kinds)), layout="constrained")
        panels = figure.subplots(len(kinds), sharex=True, squeeze=False)[:, 0]
        for axes, kind in zip(panels, kinds, strict=True):
            _draw_tests(axes, [test for test in found.tests if test.leakage == kind], stored)
            axes.set(title=kind, ylabel="SNR")
            axes.margins(x=0)
        panels[-1].set_xlabel("Sample")
        return saved(figure, "Signal-to-noise ratio per sample.")


def _draw_tests(axes: Axes, tests: list[SnrTest], stored: Callable[[int], int]) -> None:
    """The strongest significant curves are coloured and named, and the rest are grey."""
    tests = sorted(tests, key=lambda test: -test.peak)
    for place, test in enumerate(tests):
        values = test.snr.values
        starts = np.arange(0, len(values), math.ceil(len(values) / _MOST_POINTS))
        # Maxima, so that thinning a long trace loses no peak.
        points = list(map(stored, starts.tolist())), np.maximum.reduceat(values, starts)
        if place < _MOST_NAMED and test.is_significant:
            axes.plot(*points, linewidth=1, label=_name(test), zorder=3)
        else:
            label = "the others" if place == len(tests) - 1 else None
            axes.plot(*points, linewidth=0.5, color=GREY, alpha=0.6, label=label)
    if np.isfinite(threshold := tests[0].threshold):
        axes.axhline(threshold, color="black", linestyle="--", linewidth=0.8, label="threshold")
        legend_above(axes, ncols=_MOST_NAMED + 2, borderaxespad=0, frameon=False)


def _name(test: SnrTest) -> str:
    if test.leakage == MASK:
        return f"mask {test.mask}"
    return f"byte {test.byte}" + ("" if test.mask is None else f", mask {test.mask}")
