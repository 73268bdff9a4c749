"""The plot of `analyze.py traces`."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from study.cli.tvla_view import Position, draw_tvla
from study.reporting.colours import GREY
from study.reporting.drawing import Picture, legend_above, report_style, saved
from study.sca.intake.inspection import Inspection
from study.sca.intake.leaks import MASK, Form, SnrTest
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.sampling import loaded
from study.traces.source import TraceGroup

_MOST_POINTS = 2000
_MOST_NAMED = 4
_SHOWN_TRACES = 5
_SHARE_TITLES = {
    True: "The shares, by the stored masks",
    False: "The shares, each in its product with the other's best sample",
}


def survey_figure(inspection: Inspection) -> Picture:
    """A few traces, the same as prepared, and a panel per value that leaks."""
    found, steps = inspection.look.survey, inspection.look.preprocessing
    traces = inspection.traces
    some = traces.taken(np.unique(np.linspace(0, traces.count - 1, _SHOWN_TRACES).astype(np.int64)))
    cutting = Preprocessing.cutting(steps.windows)
    panels = [partial(_draw_traces, some, cutting, "A few traces, as stored")]
    if not steps.is_plain:
        panels.append(partial(_draw_traces, some, steps, "The same, as prepared"))
    shown = {(t.leakage, t.form): t for t in (*found.leaks, *found.doubtful)}
    for leakage, form in shown:
        alike = [t for t in found.tests if (t.leakage, t.form) == (leakage, form)]
        panels.append(partial(_draw_tests, alike, f"{leakage}, by {form}", steps.position))
    for is_stored, title in _SHARE_TITLES.items():
        own = (each for each in inspection.masked if bool(each.masks) is is_stored)
        if shares := list({id(test): test for each in own for test in each.tests}.values()):
            panels.append(partial(_draw_tests, shares, title, steps.position))
    if not (shown or inspection.masked) and (
        lines := [test for test in found.tests if test.form is Form.LINE]
    ):
        panels.append(partial(_draw_tests, lines, "The weights of all values", steps.position))
    if t_test := inspection.tvla:
        panels.append(partial(draw_tvla, result=t_test, position=steps.position))
    with report_style():
        figure = Figure(figsize=(10, 0.6 + 2 * len(panels)), layout="constrained")
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, draw in zip(all_axes, panels, strict=True):
            draw(axes)
            axes.margins(x=0)
        all_axes[-1].set_xlabel("Sample")
        return saved(figure, "Some traces, and the signal-to-noise ratio per sample.")


def _draw_traces(traces: TraceGroup, steps: Preprocessing, title: str, axes: Axes) -> None:
    for trace in loaded(steps.apply(traces)):
        places, highs = _thinned(trace, steps.position, np.maximum)
        lows = _thinned(trace, steps.position, np.minimum)[1]
        axes.plot(np.repeat(places, 2), np.column_stack([lows, highs]).ravel(), linewidth=0.5)
    axes.set(title=title, ylabel="Level")


def _draw_tests(tests: Sequence[SnrTest], title: str, position: Position, axes: Axes) -> None:
    """The strongest significant curves are coloured and named, and the rest are grey."""
    tests = sorted(tests, key=lambda test: -test.peak)
    for place, test in enumerate(tests):
        points = _thinned(test.snr.values, position, np.maximum)
        if place < _MOST_NAMED and test.is_significant:
            axes.plot(*points, linewidth=1, label=_name(test), zorder=3)
        else:
            label = "the others" if place == len(tests) - 1 else None
            axes.plot(*points, linewidth=0.5, color=GREY, alpha=0.6, label=label)
    axes.set(title=title, ylabel="SNR")
    if np.isfinite(threshold := tests[0].threshold):
        axes.axhline(threshold, color="black", linestyle="--", linewidth=0.8, label="threshold")
        legend_above(axes, ncols=_MOST_NAMED + 2, borderaxespad=0, frameon=False)


def _thinned(
    values: NDArray[np.generic], position: Position, extreme: np.ufunc
) -> tuple[list[int], NDArray[np.generic]]:
    """Extremes, so that thinning a long trace loses no peak."""
    starts = np.arange(0, len(values), math.ceil(len(values) / _MOST_POINTS))
    return list(map(position, starts.tolist())), extreme.reduceat(values, starts)


def _name(test: SnrTest) -> str:
    if test.leakage == MASK:
        return f"byte {test.byte}, other share" if test.mask is None else f"mask {test.mask}"
    return f"byte {test.byte}" + ("" if test.mask is None else f", mask {test.mask}")
