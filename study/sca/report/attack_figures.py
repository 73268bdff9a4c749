"""Figures of the verdict: the kinds of attack, the samples that they use, and the whole key."""

from collections.abc import Sequence

import numpy as np

from study.analysis.sources import Source
from study.analysis.whole_key import WholeKey
from study.records.rows import StoredModel
from study.reporting.colours import BLUE, GREEN, GREY, ORANGE, PURPLE, RED
from study.reporting.drawing import Picture, legend_above, log_scale, panels, saved, short, strips
from study.sca.comparison import method_name, methods_among, quoted_sets, strongest_by_size
from study.sca.explanation import describe_attack
from study.sca.first_look import FirstLook
from study.sca.leakage import key_name
from study.sca.migration import upgraded_description
from study.sca.records import SideChannelRun
from study.sca.rows import Kind, Row, RowKey
from study.sca.verdict import Verdict
from study.traces.preprocessing.pipeline import Preprocessing

_COLOURS: dict[str, str] = {
    Kind.NETWORK: BLUE,
    Kind.BEST_EPOCH: PURPLE,
    Kind.ENSEMBLE: GREEN,
    "template": RED,
    "correlation": ORANGE,
    Kind.WRONG_KEY: GREY,
}
_OTHER_COLOURS = ("black", "#56b4e9", "#8c564b", "#bcbd22", "#7f3fbf", "#17becf")
_ATTRIBUTED_NETWORKS = 3
_WORKING_LEAD = 3.0
_SNR_STYLES = {
    "labels": ("SNR of the labels", GREY),
    "mask": ("SNR of the mask", ORANGE),
    "masked": ("SNR of the masked value", GREEN),
}


def methods_figure(verdict: Verdict) -> Picture | None:
    """TN against profiling size for each kind of attack. None if there is nothing to compare."""
    by_size = {size: best for size, best in strongest_by_size(verdict).items() if size}
    if len(by_size) < 2 or verdict.confirmation.tn is None:
        return None
    figure, (axes,) = panels(1, height=3.0)
    axes.set_prop_cycle(color=_OTHER_COLOURS)
    for method in methods_among(by_size):
        needed = [quoted_sets(b[method]).tn if method in b else None for b in by_size.values()]
        if any(needed):
            values, colour = np.array(needed, float), _COLOURS.get(method)
            axes.plot(list(by_size), values, "o-", color=colour, label=method_name(method))
    log_scale(axes, "y")
    axes.set_xticks(list(by_size), map(short, by_size))
    axes.set(xlabel="Profiling traces", ylabel="Attack traces needed")
    if not axes.lines:
        return None
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(_COLOURS), frameon=False)
    caption = "The best attack of each kind. One that fails at a size has no point there."
    return saved(figure, caption)


def attribution_figure(source: Source, verdict: Verdict) -> Picture | None:
    """Which samples the best networks rely on, over the SNR. None without saved networks."""
    if not source.run or not (best := _best_networks(source.run, verdict)):
        return None
    figure, all_axes = strips(len(best))
    for axes, (row, model) in zip(all_axes, best, strict=True):
        parts = model.arrays["attribution"].clip(0)
        steps = Preprocessing.from_plain(upgraded_description(model.description)["preprocessing"])
        samples = np.array([steps.position(each) for each in range(len(parts))], float)
        # Nothing is drawn between two windows.
        gaps = np.flatnonzero(np.diff(samples) > steps.average) + 1
        samples, parts = (
            np.insert(samples, gaps, samples[gaps] - 0.5),
            np.insert(parts, gaps, np.nan),
        )
        # A run has the SNR of its spaces' own bytes only.
        behind, ratios = axes.twinx(), source.run.snr(row["space"]) if verdict.is_studied else {}
        places = () if "mask" in ratios else _share_places(source, row)
        # Beside the shares, the labels' SNR would be noise at full height.
        ratios = {} if places else ratios
        for leak, values in ratios.items():
            label, colour = _SNR_STYLES[leak]
            heights = np.insert(np.maximum(values, 0), gaps, np.nan)
            behind.fill_between(samples, heights, alpha=0.5, color=colour, label=label)
        for share, (spans, colour) in enumerate(zip(places, (ORANGE, GREEN), strict=False), 1):
            bars = [(start - 0.5, stop - start) for start, stop in spans]
            behind.broken_barh(
                bars,
                (0, 1),
                transform=behind.get_xaxis_transform(),
                color=colour,
                alpha=0.3,
                linewidth=0,
                label=f"Share {share}",
            )
        axes.plot(samples, parts / (np.nanmax(parts) or 1), color=BLUE, linewidth=0.9)
        axes.set(title=describe_attack(row), ylabel="Attribution", ylim=(0, 1.05), zorder=1)
        axes.patch.set_visible(False)
        behind.set(ylabel="SNR", ylim=(0, None))
        behind.yaxis.set_visible(bool(ratios))
        behind.grid(False)
        if (ratios or places) and axes is all_axes[0]:
            legend_above(behind, ncols=len(ratios) + len(places), frameon=False)
    all_axes[-1].set_xlabel("Sample")
    found_nothing = best[0][0]["lead"] < _WORKING_LEAD
    blind = " This one found nothing, so it shows noise." if found_nothing else ""
    return saved(
        figure,
        "Which samples the best networks use (blue, as a share of the peak): each one's part in the"
        " evidence for the true label. A peak where the labels have no SNR points to a share of a"
        f" masked value.{blind}",
    )


def _share_places(source: Source, row: Row) -> Sequence[Sequence[Sequence[int]]]:
    """Where the first look found the shares of a value of this row's key byte."""
    look, key_byte = FirstLook.stored_in(source.manifest), key_name(row["leakage"], row["byte"])
    return next((k.places for k in (look.masked if look else ()) if k.key_byte == key_byte), ())


def _best_networks(run: SideChannelRun, verdict: Verdict) -> list[tuple[Row, StoredModel]]:
    """The best saved network, and a few of other models whose lead shows that they work."""
    best: dict[tuple[str, int], tuple[Row, StoredModel]] = {}
    for row in (row for row in verdict.attacks if Kind.of(row).is_network):
        name = row["space"], row["model"]
        is_wanted = not best or (name not in best and row["lead"] >= _WORKING_LEAD)
        if is_wanted and len(best) < _ATTRIBUTED_NETWORKS and (model := run.model(RowKey.of(row))):
            best[name] = row, model
    return list(best.values())


def key_rank_figure(whole: WholeKey) -> Picture | None:
    if whole.ranks.empty:
        return None
    figure, (axes,) = panels(1, height=2.8)
    traces, low, high = (whole.ranks[name] for name in ("traces", "low", "high"))
    axes.fill_between(traces, low, high, color=BLUE, alpha=0.3, linewidth=0)
    axes.plot(traces, high, "o-", color=BLUE, markersize=3)
    axes.set(xlabel="Attack traces", ylabel="log2 of the rank")
    axes.set(ylim=(-3, whole.bits + 3), yticks=np.linspace(0, whole.bits, 5).round())
    log_scale(axes, "x")
    caption = f"Bounds on the rank of {whole.title}, by histogram convolution."
    return saved(figure, caption)
