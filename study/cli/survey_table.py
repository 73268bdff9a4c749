"""The table and the conclusion of `analyze.py traces`."""

import math
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from study.sca.first_look import leakage_in_words, sensitivity
from study.sca.intake.inspection import Inspection
from study.sca.intake.leaks import FALSE_ALARM_RATE, SnrTest
from study.sca.intake.summary import leaking_texts, masked_leak, pair_reach, untested
from study.sca.leakage import key_name, value_name
from study.words import listed


def best_per_cell(tests: Iterable[SnrTest]) -> dict[tuple[str, int | None], SnrTest]:
    """By intermediate value and byte."""
    return {(test.intermediate, test.byte): test for test in sorted(tests, key=SnrTest.merit)}


def print_survey(console: Console, inspection: Inspection) -> None:
    _print_first_order(console, inspection)
    if inspection.masked:
        _print_masked(console, inspection)


def _print_first_order(console: Console, inspection: Inspection) -> None:
    """A column for each value that leaks in some byte, and else for the first that was tested."""
    found = inspection.look.survey
    tests, shown = [t for t in found.tests if t.mask is None], [*found.leaks, *found.doubtful]
    values = list(dict.fromkeys(test.intermediate for test in tests))
    columns = [
        each for each in values if any(test.intermediate == each for test in shown)
    ] or values[:1]
    untestable = [t for t in tests if math.isinf(t.threshold) or t.follows_time]
    tested = {
        (t.intermediate, t.byte) for t in tests if not (math.isinf(t.threshold) or t.follows_time)
    }
    cells = best_per_cell(untestable) | best_per_cell(shown)

    def cell(test: SnrTest | None) -> str:
        if test and test.is_significant:
            doubt = "?" if test.may_be_text else ""
            return f"{test.leakage} {test.peak:.3g} at {inspection.stored(test.sample):,}{doubt}"
        if not test or (test.intermediate, test.byte) in tested:
            return "–"
        if test.snr.levels < 2:
            return "constant"
        return "follows time" if test.follows_time else "too few traces"

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in ("Byte", *columns):
        table.add_column(name, justify="right")
    for byte in sorted({test.byte or 0 for test in tests}):
        table.add_row(str(byte), *(cell(cells.get((value, byte))) for value in columns))
    console.print(
        "\nThe best labels, their peak signal-to-noise ratio, and its sample", style="bold"
    )
    console.print(table)
    for remark in _remarks(inspection, [each for each in values if each not in columns]):
        console.print(remark, style="dim")


def _print_masked(console: Console, inspection: Inspection) -> None:
    def at(test: SnrTest) -> str:
        return f"{test.peak:.3g} at {inspection.stored(test.sample):,}"

    values = sorted(inspection.masked, key=lambda value: value.byte)
    stored = ["Mask", "Its SNR", "Masked value"] if any(each.masks for each in values) else []
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in ("Byte", "Value", "Centred product", *stored):
        table.add_column(name, justify="right")
    for value in values:
        places = " × ".join(f"{inspection.stored(sample):,}" for sample in value.samples)
        first = [str(value.byte), value_name(value.leakage)]
        first += [f"{value.pair.test.peak:.3g} at {places}" if value.pair else "–"]
        lines = [[str(mask.mask), at(mask), at(masked)] for masked, mask in value.shares]
        for place, line in enumerate(lines if value.masks else [[]]):
            table.add_row(*([""] * len(first) if place else first), *line)
    console.print("\nMasked values, their signal-to-noise ratios, and the samples", style="bold")
    console.print(table)


def _remarks(inspection: Inspection, silent: list[str]) -> Iterable[str]:
    found = inspection.look.survey
    count = len(found.tests) * len(found.tests[0].snr.values)
    chance = f"{count:,} tests at a {FALSE_ALARM_RATE:.0%} chance of a false alarm"
    yield f"–: not above the threshold, which allows for all {chance}."
    if silent:
        yield f"Also tested, with nothing to add: {listed(silent)}."
    if found.doubtful:
        yield "?: with one key or a few, a text that leaks looks the same."
    if any(test.follows_time for test in found.tests):
        yield (
            "Classes that come in a fixed order, as from a counter, were not tested: leakage could"
            " not be told from drift."
        )


def conclusion(inspection: Inspection) -> str:
    look, opened, masked = inspection.look, inspection.opened, inspection.masked
    found, pairs = look.survey, pair_reach(look)
    if (best := found.best) and not best.may_be_text:
        sentences = [
            f"The best first-order target is {key_name(best.leakage, best.byte or 0)} under"
            f" {best.leakage} ({leakage_in_words(best.leakage)}), at sample"
            f" {inspection.stored(best.sample):,}.",
            pairs.describe(),
        ]
    elif found.weakest is None:
        sentences = ["There are too few traces to test anything."]
    elif masked:
        sentences = ["No first-order leakage of the key is significant.", pairs.describe()]
    else:
        sentences = [
            "No first-order leakage of the key is significant. That is what masking or too few"
            " traces look like, and it does not show that the device is safe.",
            sensitivity(found.weakest),
            pairs.describe(),
            pairs.sensitivity(),
        ]
        if texts := leaking_texts(look):
            sentences.append(f"The {listed(texts)} may be what leaks, or the key may be wrong.")
        if left := list(untested(look, opened.stored_samples, opened.lacks_ciphertext)):
            sentences.append(f"Not tested: {'; '.join(left)}.")
    if masked:
        sentences.append(f"The best masked target is {masked_leak(masked[0], look).describe()}.")
    elif inspection.tvla and inspection.tvla.leaks and not found.leaks:
        sentences.append("The t-test below does find leakage.")
    return " ".join(filter(None, sentences))
