"""The look of the figures, and saving them."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

_WIDTH = 10.0
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "legend.framealpha": 0.92,
    "legend.edgecolor": "#dfe3e9",
    "legend.fontsize": 8,
    # A name with dollar signs is no formula.
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Picture:
    png: bytes
    pdf: bytes
    caption: str

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


@contextmanager
def report_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panels(count: int, height: float = 3.3, **spacing: float) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots side by side. `spacing` overrides its margins and gaps.

    Margins are fixed, since a layout engine would draw everything twice.
    """
    figure = Figure(figsize=(_WIDTH, height))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.5 / height, "top": 1 - 0.35 / height}
    layout = {**margins, "wspace": 0.09 * count, **spacing}
    axes = figure.subplots(1, count, squeeze=False, gridspec_kw=layout)
    return figure, list(axes[0])


def strips(count: int) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots one above the other, with one x axis and room for a second y."""
    height = 0.6 + 1.7 * count
    figure = Figure(figsize=(_WIDTH, height))
    layout = {"left": 0.07, "right": 0.93, "bottom": 0.5 / height, "top": 1 - 0.35 / height}
    layout["hspace"] = 0.3
    axes = figure.subplots(count, 1, sharex=True, squeeze=False, gridspec_kw=layout)
    return figure, list(axes[:, 0])


def legend_above(axes: Axes, **options: Any) -> None:
    """Outside the plot, at its top right corner."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), **options)


def log_scale(axes: Axes, which: str) -> None:
    """Makes the "x" or "y" axis logarithmic. Call it after plotting: ticks depend on the range."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    (axes.set_xscale if which == "x" else axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    steps = (1,) if high > 200 * low else (1, 2, 5) if high > 15 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))


def short(value: float) -> str:
    """
    >>> short(12_000), short(1_500_000), short(0.5), short(3_750)
    ('12k', '1.5M', '0.5', '3.75k')
    """
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= unit:
            return f"{value / unit:.3g}{suffix}"
    return f"{value:.3g}"


def saved(figure: Figure, caption: str) -> Picture:
    """The figure as PNG and PDF, with no date in it, so that a rebuilt report is the same."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(png.getvalue(), pdf.getvalue(), caption)
