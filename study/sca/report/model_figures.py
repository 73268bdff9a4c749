"""Figures of single models, from the curves that a run keeps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from study.analysis.trends import REGRESSED, Trend
from study.reporting.cells import records
from study.reporting.colours import BLUE, GREY, ORANGE
from study.reporting.drawing import Picture, log_scale, panels, saved, short
from study.sca.explanation import describe_attack
from study.sca.metrics import scores
from study.sca.metrics.scores import Score, chance_rank, recovered_below, selection_merit
from study.sca.report.findings import Findings, select
from study.sca.report.population_figures import size_axis, size_colours
from study.sca.rows import BASELINE, RowKey, guesses_of

_MOST_CURVES = 5
_SCORE_COLOURS = {Score.LIKELIHOOD: BLUE, Score.POSTERIOR: ORANGE}


def example_figures(findings: Findings, space: str) -> list[Picture]:
    """The paper's Figures 4 and 5: a model that more data served, and one that it did not."""
    rows = _stored_rows(findings, space, variant=BASELINE, repeat=0)
    trends = select(findings.tables["trends"], space=space, variant=BASELINE)
    trend_of = dict(zip(trends["model"], trends["trend"], strict=True))
    models = [row["model"] for row in sorted(rows, key=selection_merit) if row["model"] in trend_of]
    served = [model for model in models if trend_of[model] in (Trend.HELPED, Trend.SATURATED)]
    hurt = [model for model in models if trend_of[model] in REGRESSED]
    return [
        _example(findings, [row for row in rows if row["model"] == model], trend_of[model])
        for model in (served[:1] + hurt[:1]) or models[:1]
    ]


def ge_figure(findings: Findings, space: str) -> Picture | None:
    """Guessing entropy against attack traces, under both scores, for the best few models."""
    best: dict[Any, Any] = {}
    for row in sorted(_stored_rows(findings, space), key=selection_merit):
        best.setdefault(row["model"], row)
    shown = list(best.values())[:_MOST_CURVES]
    curves = [(row, curve) for row in shown if (curve := _curves(findings, row).get("attack"))]
    if not curves:
        return None
    figure, all_axes = panels(2)
    guesses = guesses_of(shown[0])
    top = 1.1 * guesses
    for axes, score in zip(all_axes, Score, strict=True):
        for row, curve in curves:
            label = describe_attack(row | {"space": ""}).strip().removesuffix(" traces")
            axes.plot(curve["traces"], curve[score.column("ge")], label=label)
        axes.axhline(recovered_below(guesses), color=GREY, linestyle=":", linewidth=1)
        axes.set(title=f"{score.capitalize()} score", xlabel="Attack traces", ylim=(0.9, top))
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
    """One model's accuracy per epoch, and its TN and GE per size. `rows` has one per size."""
    figure, (accuracy, needed, entropy) = panels(3)
    sizes = [row["profiling_size"] for row in rows]
    colours = size_colours(sizes)
    for row in rows:
        if epochs := _curves(findings, row).get("epochs"):
            numbers, size = epochs["epoch"], row["profiling_size"]
            style = {"color": colours[size], "marker": "." if len(numbers) == 1 else ""}
            accuracy.plot(numbers, epochs["train_accuracy"], label=short(size), **style)
            accuracy.plot(numbers, epochs["val_accuracy"], linestyle="--", linewidth=1, **style)
    accuracy.set(title="Accuracy: training, validation (dashed)", xlabel="Epoch")
    accuracy.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if accuracy.lines:
        accuracy.legend(ncols=1 + len(sizes) // 5)
    for score, colour in _SCORE_COLOURS.items():
        results = [scores.all_sets(row, score) for row in rows]
        _means_and_sets(needed, sizes, [(each.tn, each.set_tn) for each in results], colour)
        _means_and_sets(entropy, sizes, [(each.ge, each.set_ge) for each in results], colour)
    budget = rows[0]["attack_traces"]
    needed.set(title="Attack traces needed", ylim=(0, budget * 1.05))
    top = 2.2 * chance_rank(guesses_of(rows[0]))
    entropy.set(title=f"Guessing entropy after {budget:,.0f} traces", ylim=(0.8, top))
    log_scale(entropy, "y")
    needed.set_xlim(entropy.get_xlim())
    for axes in (needed, entropy):
        size_axis(axes, sizes)
    handles = [Line2D([], [], color=each, label=score) for score, each in _SCORE_COLOURS.items()]
    entropy.legend(handles=handles)
    return saved(
        figure,
        f"Model {rows[0]['model']}, {rows[0]['params']:,.0f} parameters, first seed. Trend:"
        f" {trend}. Dashes are single attack sets; TN is missing where the key was not recovered.",
    )


def _means_and_sets(axes: Axes, sizes: list[int], results: list[Any], colour: str) -> None:
    """`results` has a mean and a value per attack set for each size. None is not drawn."""
    means, per_set = zip(*results, strict=True)
    axes.plot(sizes, np.array(means, float), "-o", color=colour, markersize=4)
    by_size = zip(sizes, per_set, strict=True)
    dashes = [(size, value) for size, values in by_size for value in values if value is not None]
    axes.plot([size for size, _ in dashes], [y for _, y in dashes], "_", color=colour, alpha=0.6)


def _stored_rows(findings: Findings, space: str, **values: Any) -> list[Any]:
    """The attacked trainings with these values. None of a plain table, which has no curves."""
    own = select(findings.trials, space=space)
    if findings.source(own["run"].iloc[0]).run is None:
        return []
    return list(filter(scores.is_attacked, records(select(own, **values))))


def _curves(findings: Findings, row: Any) -> dict[str, Any]:
    run = findings.source(row["run"]).run
    key = RowKey.of(row)._replace(space=row["space"].rpartition("/")[2])
    return run.curves(key) if run else {}
