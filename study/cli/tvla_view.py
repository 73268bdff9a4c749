"""The t-test of `analyze.py traces`: in words, as JSON, and as a panel of the plot.

In each, `position` gives a sample's place in the file.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from rich.console import Console

from study.cli.messages import print_table
from study.reporting.colours import BLUE, GREY, ORANGE
from study.reporting.drawing import legend_above
from study.sca.intake.tvla import CUSTOMARY_THRESHOLD, FALSE_ALARM_RATE, TTest, Tvla
from study.words import counted, listed

Position = Callable[[int], int]

_NAMES = {1: "first order", 2: "second order"}
_COLOURS = {1: BLUE, 2: ORANGE}
_MOST_POINTS = 2000
_MOST_LISTED = 1000
_VISIBLY_HIGHER = 1.1


def print_tvla(console: Console, result: Tvla, position: Position) -> None:
    first, second = result.groups.sizes
    heading = f"t-test (TVLA): {result.groups.design}, {first:,} and {second:,} traces"
    console.print(f"\n{heading}", style="bold")
    header = ["Test", "Peak |t|", "Sample", "Corrected threshold", "Samples above it"]
    lines = [[*header, f"Above {CUSTOMARY_THRESHOLD}"]]
    for test in result.tests:
        threshold = f"{test.thresholds[test.sample]:.2f}" if result.is_tested else "–"
        peak = [f"{test.peak:,.2f}", f"{position(test.sample):,}", threshold]
        counts = [f"{len(test.significant):,}", f"{test.beyond_customary:,}"]
        lines.append([_NAMES[test.order], *peak, *counts])
    print_table(console, lines)
    tests = sum(len(test.t) for test in result.tests)
    chance = f"a {FALSE_ALARM_RATE:.0%} chance of a false alarm"
    console.print(f"The corrected threshold allows for {tests:,} tests at {chance}.", style="dim")
    console.print(conclusion(result, position))


def conclusion(result: Tvla, position: Position) -> str:
    """It goes by the corrected threshold."""
    groups = result.groups
    sentences = _leakage(result, position) if result.leaks else _no_leakage(result)
    if not groups.is_interleaved:
        sentences.append(
            "The two groups were not interleaved in time, so drift can pass for leakage. Measure"
            " them in a random order."
        )
    if groups.passed_over:
        sentences.append(
            f"The traces also split into {groups.passed_over}, which the group field does not"
            " follow. To test that, add --field group=none."
        )
    return " ".join(sentences)


def tvla_document(result: Tvla, position: Position) -> dict[str, Any]:
    def described(test: TTest) -> dict[str, Any]:
        return {
            "order": test.order,
            "leaks": test.leaks if result.is_tested else None,
            "sample": position(test.sample),
            "t": float(test.t[test.sample]),
            "threshold": float(test.thresholds[test.sample]) if result.is_tested else None,
            "above_threshold": len(test.significant),
            "above_customary": test.beyond_customary,
            "significant": list(map(position, test.significant[:_MOST_LISTED].tolist())),
        }

    return {
        "design": result.groups.design,
        "traces": list(result.groups.sizes),
        "interleaved": result.groups.is_interleaved,
        "leaks": result.leaks if result.is_tested else None,
        "threshold": result.threshold if result.is_tested else None,
        "customary_threshold": CUSTOMARY_THRESHOLD,
        "orders": list(map(described, result.tests)),
        "conclusion": conclusion(result, position),
    }


def draw_tvla(axes: Axes, result: Tvla, position: Position) -> None:
    samples = len(result.tests[0].t)
    starts = np.arange(0, samples, math.ceil(samples / _MOST_POINTS))
    places = list(map(position, starts.tolist()))
    for test in result.tests:
        # Maxima, so that thinning a long trace loses no peak.
        peaks = np.maximum.reduceat(abs(test.t), starts)
        axes.plot(places, peaks, linewidth=1, color=_COLOURS[test.order], label=_NAMES[test.order])
        if test.thresholds.max() > _VISIBLY_HIGHER * result.threshold:
            raised = np.maximum.reduceat(test.thresholds, starts)
            label = "its threshold"
            axes.plot(places, raised, "--", linewidth=0.6, color=_COLOURS[test.order], label=label)
    axes.axhline(CUSTOMARY_THRESHOLD, color=GREY, linestyle=":", label=f"{CUSTOMARY_THRESHOLD}")
    if result.is_tested:
        label = f"corrected, {result.threshold:.2f}"
        axes.axhline(result.threshold, color="black", linestyle="--", linewidth=0.8, label=label)
    axes.set(title=f"t-test: {result.groups.design}", ylabel="|t|", ylim=(0, None))
    legend_above(axes, ncols=6, borderaxespad=0, frameon=False)


def _leakage(result: Tvla, position: Position) -> list[str]:
    findings = (
        f"at {_NAMES[test.order]} in {counted(len(test.significant), 'sample')}"
        f" (|t| up to {test.peak:,.1f}, at sample {position(test.sample):,})"
        for test in result.tests
        if test.leaks
    )
    return [
        f"The t-test finds leakage {listed(findings)}.",
        "That shows that the traces depend on the data, which may be the text alone, and not that"
        " a key can be recovered.",
    ]


def _no_leakage(result: Tvla) -> list[str]:
    traces = sum(result.groups.sizes)
    if not result.is_tested:
        return [f"{traces:,} traces are too few for a t-test of so many samples. That is no pass."]
    sentences = [f"The t-test finds no leakage at first or second order in {traces:,} traces."]
    if any(test.beyond_customary for test in result.tests):
        sentences.append(
            f"|t| exceeds the customary {CUSTOMARY_THRESHOLD}, as chance allows here: see whether"
            " a second capture does so at the same sample."
        )
    sentences.append(
        "A pass is no proof of safety: more traces, another fixed value, alignment, or shares that"
        " leak at different samples may still show leakage."
    )
    return sentences
