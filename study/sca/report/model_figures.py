"""Figures of single models, from the curves that a run keeps."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.analysis.trends import REGRESSED, Trend
from study.reporting.drawing import BLUE, GREY, ORANGE, Picture, log_scale, panels, saved, short
from study.sca.explanation import describe_attack
from study.sca.metrics.scores import (
    CHANCE_RANK,
    RECOVERED_BELOW,
    Score,
    SetResults,
    all_sets,
    is_attacked,
    selection_merit,
)
from study.sca.report.findings import Findings, select
from study.sca.report.population_figures import size_axis, size_colours
from study.sca.rows import BASELINE, RowKey

_MOST_CURVES = 5


def example_figures(findings: Findings, space: str) -> list[Picture]:
    """The paper's Figures 4 and 5: a model that more data served, and one that it did not."""
    rows = [
        row
        for row in _stored_rows(findings, space)
        if row["variant"] == BASELINE and row["repeat"] == 0
    ]
    trends = select(findings.tables["trends"], space=space, variant=BASELINE)
    trend_of = dict(zip(trends["model"], trends["trend"], strict=True))
    models = [row["model"] for row in sorted(rows, key=selection_merit) if row["model"] in trend_of]
    kinds = ((Trend.HELPED, Trend.SATURATED), REGRESSED)
    chosen = [
        model for kind in kinds for model in [each for each in models if trend_of[each] in kind][:1]
    ]
    return [
        _example(findings, [row for row in rows if row["model"] == model], trend_of[model])
        for model in chosen or models[:1]
    ]


def ge_figure(findings: Findings, space: str) -> Picture | None:
    best: dict[Any, Any] = {}
    for row in sorted(_stored_rows(findings, space), key=selection_merit):
        best.setdefault(row["model"], row)
    curves = [
        (row, _curves(findings, row).get("attack")) for row in list(best.values())[:_MOST_CURVES]
    ]
    if not any(curve for _, curve in curves):
        return None
    figure, all_axes = panels(2)
    for axes, score in zip(all_axes, Score, strict=True):
        for row, curve in curves:
            if curve:
                label = describe_attack(row | {"space": ""}).strip().removesuffix(" traces")
                axes.plot(curve["traces"], curve[score.column("ge")], label=label)
        axes.axhline(RECOVERED_BELOW, color=GREY, linestyle=":", linewidth=1)
        axes.set(title=f"{score.capitalize()} score", xlabel="Attack traces", ylim=(0.9, 280))
        log_scale(axes, "x")
        log_scale(axes, "y")
    all_axes[0].set_ylabel("Guessing entropy")
    all_axes[1].legend(loc="lower left", bbox_to_anchor=(0, 0.14), fontsize=7, framealpha=0.7)
    return saved(
        figure,
        "The key's mean rank over all sets, for the best models on the selection sets. Below the"
        " dotted line it is recovered.",
    )


def _example(findings: Findings, rows: list[Any], trend: str) -> Picture:
    figure, (accuracy, needed, entropy) = panels(3)
    sizes = [row["profiling_size"] for row in rows]
    colours = size_colours(sizes)
    for row in rows:
        if epochs := _curves(findings, row).get("epochs"):
            style = {
                "color": colours[row["profiling_size"]],
                "marker": "." if len(epochs["epoch"]) == 1 else "",
            }
            accuracy.plot(
                epochs["epoch"],
                epochs["train_accuracy"],
                label=short(row["profiling_size"]),
                **style,
            )
            accuracy.plot(
                epochs["epoch"], epochs["val_accuracy"], linestyle="--", linewidth=1, **style
            )
    accuracy.set(title="Accuracy: training, validation (dashed)", xlabel="Epoch")
    accuracy.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if accuracy.lines:
        accuracy.legend(ncols=1 + len(sizes) // 5)
    for score, colour in zip(Score, (BLUE, ORANGE), strict=True):
        results = [all_sets(row, score) for row in rows]
        for axes, means, per_set in (
            (
                needed,
                [np.nan if each.tn is None else each.tn for each in results],
                [_broken(each) for each in results],
            ),
            (entropy, [each.ge for each in results], [each.set_ge for each in results]),
        ):
            axes.plot(sizes, means, "-o", color=colour, markersize=4)
            xs = [size for size, values in zip(sizes, per_set, strict=True) for _ in values]
            axes.plot(
                xs, [value for values in per_set for value in values], "_", color=colour, alpha=0.6
            )
    budget = rows[0]["attack_traces"]
    needed.set(title="Attack traces needed", ylim=(0, budget * 1.05))
    entropy.set(title=f"Guessing entropy after {budget:,.0f} traces", ylim=(0.8, 2.2 * CHANCE_RANK))
    log_scale(entropy, "y")
    needed.set_xlim(entropy.get_xlim())
    for axes in (needed, entropy):
        size_axis(axes, sizes)
    entropy.legend(
        handles=[
            Line2D([], [], color=colour, label=score)
            for score, colour in zip(Score, (BLUE, ORANGE), strict=True)
        ]
    )
    return saved(
        figure,
        f"Model {rows[0]['model']}, {rows[0]['params']:,.0f} parameters, first seed. Trend:"
        f" {trend}. Dashes are single attack sets; TN is missing where the key was not recovered.",
    )


def _broken(results: SetResults) -> list[int]:
    return [tn for tn in results.set_tn if tn is not None]


def _stored_rows(findings: Findings, space: str) -> list[Any]:
    """None of a plain table, which has no curves."""
    own = findings.trials[findings.trials["space"] == space]
    if findings.source(own["run"].iloc[0]).run is None:
        return []
    rows: list[Any] = own.to_dict("records")
    return list(filter(is_attacked, rows))


def _curves(findings: Findings, row: Any) -> dict[str, Any]:
    run = findings.source(row["run"]).run
    key = RowKey.of(row)._replace(space=row["space"].rpartition("/")[2])
    return run.curves(key) if run else {}
