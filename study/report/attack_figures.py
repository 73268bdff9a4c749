"""Figures of the verdict: the kinds of attack, the samples that they use, and the whole key."""

import numpy as np

from study.analysis.sources import Source
from study.analysis.whole_key import WholeKey
from study.records.models import StoredModel
from study.records.rows import Method, Row, RowKey
from study.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    Picture,
    log_scale,
    panels,
    saved,
    short,
)
from study.sca.comparison import method_name, quoted_sets, strongest_by_size
from study.sca.explanation import describe_attack
from study.sca.verdict import Finding, Verdict

_COLOURS = dict(zip(Method, (BLUE, PURPLE, GREEN, RED, ORANGE, GREY), strict=True))
_ATTRIBUTED_NETWORKS = 3
_SNR_STYLES = {
    "labels": ("SNR of the labels", GREY),
    "mask": ("SNR of the mask", ORANGE),
    "masked": ("SNR of the masked value", GREEN),
}


def methods_figure(verdict: Verdict) -> Picture | None:
    by_size = strongest_by_size(verdict)
    if len(by_size) < 2 or verdict.confirmation.tn is None:
        return None
    figure, (axes,) = panels(1, height=3.0)
    for method, colour in _COLOURS.items():
        needed = [quoted_sets(b[method]).tn if method in b else None for b in by_size.values()]
        if any(needed):
            values = np.array(needed, float)
            axes.plot(list(by_size), values, "o-", color=colour, label=method_name(method))
    log_scale(axes, "y")
    axes.set_xticks(list(by_size), map(short, by_size))
    axes.set(xlabel="Profiling traces", ylabel="Attack traces needed")
    axes.legend()
    return saved(
        figure, "The best attack of each kind. One that fails at a size has no point there."
    )


def attribution_figure(source: Source, verdict: Verdict) -> Picture | None:
    run = source.run
    used: dict[tuple[str, int], tuple[Row, StoredModel]] = {}
    if not run:
        return None
    for row in (row for row in verdict.attacks if Method.of(row).is_network):
        name = row["space"], row["model"]
        if (
            len(used) < _ATTRIBUTED_NETWORKS
            and name not in used
            and (model := run.model(RowKey.of(row)))
        ):
            used[name] = row, model
    if not used:
        return None
    figure, (axes,) = panels(1, right=0.93)
    behind = axes.twinx()
    for colour, (row, model) in zip((BLUE, PURPLE, RED), used.values(), strict=False):
        slopes, usage = model.arrays["attribution"].clip(0), model.description
        samples = usage["window"][0] + usage["average"] * np.arange(len(slopes))
        axes.plot(
            samples,
            slopes / (slopes.max() or 1),
            color=colour,
            linewidth=1,
            label=describe_attack(row),
        )
    ratios = run.snr(next(iter(used))[0])
    for leak, values in ratios.items():
        label, colour = _SNR_STYLES[leak]
        behind.fill_between(
            samples, np.maximum(values, 0), alpha=0.35, linewidth=0, color=colour, label=label
        )
    axes.set(
        xlabel="Sample", ylabel="Attribution, as a share of its peak", ylim=(0, 1.45), zorder=1
    )
    axes.set_yticks([0, 0.5, 1])
    axes.patch.set_visible(False)
    behind.set(ylabel="Signal-to-noise ratio", ylim=(0, 1.45 * behind.get_ylim()[1]))
    behind.grid(False)
    axes.legend(loc="upper left")
    if ratios:
        behind.legend(loc="upper right")
    blind = " These networks found nothing, so theirs is noise." * (
        verdict.finding is Finding.NO_EVIDENCE
    )
    return saved(
        figure,
        "Which samples the best networks use: each one's part in the evidence for the true label"
        f" (gradient × input). A peak where the labels have no SNR points to a share.{blind}",
    )


def key_rank_figure(whole: WholeKey) -> Picture | None:
    if whole.ranks.empty:
        return None
    figure, (axes,) = panels(1, height=2.8)
    traces, low, high = (whole.ranks[name] for name in ("traces", "low", "high"))
    axes.fill_between(traces, low, high, color=BLUE, alpha=0.3, linewidth=0)
    axes.plot(traces, high, "o-", color=BLUE, markersize=3)
    axes.set(
        xlabel="Attack traces", ylabel="log2 of the rank", ylim=(-3, 131), yticks=range(0, 129, 32)
    )
    log_scale(axes, "x")
    return saved(
        figure, f"Bounds on the rank of the whole {whole.secret}, by histogram convolution."
    )
