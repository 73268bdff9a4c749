"""The table and the conclusion of `analyze.py traces`."""

import math
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from study.sca.first_look import leakage_in_words, sensitivity
from study.sca.intake.inspection import Inspection
from study.sca.intake.leaks import FALSE_ALARM_RATE, MASK, MASKED, SnrTest
from study.sca.intake.summary import leaking_texts, untested
from study.sca.leakage import key_name
from study.words import listed


def best_per_cell(tests: Iterable[SnrTest]) -> dict[tuple[str, int | None], SnrTest]:
    """By intermediate value and byte."""
    return {(test.intermediate, test.byte): test for test in sorted(tests, key=SnrTest.merit)}


def print_survey(console: Console, inspection: Inspection) -> None:
    """A column for each value that leaks in some byte, and else for the first that was tested."""
    found = inspection.look.survey
    tests = [test for test in found.tests if test.leakage != MASK]
    values = list(dict.fromkeys(test.intermediate for test in tests))
    shown = [
        *found.leaks,
        *found.doubtful,
        *(t for t in tests if t.mask is not None and t.is_significant),
    ]
    columns = [
        each for each in values if any(test.intermediate == each for test in shown)
    ] or values[:1]
    untestable = [t for t in tests if math.isinf(t.threshold) or t.follows_time]
    tested = {
        (t.intermediate, t.byte) for t in tests if not (math.isinf(t.threshold) or t.follows_time)
    }
    cells = best_per_cell(untestable) | best_per_cell(shown)
    masks = {test.mask: test for test in found.tests if test.leakage == MASK}

    def cell(test: SnrTest | None) -> str:
        if test and test.is_significant:
            name = f"{test.leakage} " if test.mask is None else ""
            doubt = "?" if test.may_be_text else ""
            return f"{name}{test.peak:.3g} at {inspection.stored(test.sample):,}{doubt}"
        if not test or (test.intermediate, test.byte) in tested or test.mask is not None:
            return "–"
        if test.snr.levels < 2:
            return "constant"
        return "follows time" if test.follows_time else "too few traces"

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in ("Byte", *columns, *(["its mask"] if MASKED in columns else [])):
        table.add_column(name, justify="right")
    for byte in sorted({test.byte or 0 for test in tests}):
        own = [cells.get((value, byte)) for value in columns]
        if MASKED in columns:
            own.append(masks[own[-1].mask] if own[-1] and own[-1].is_significant else None)
        table.add_row(str(byte), *map(cell, own))
    console.print(
        "\nThe best labels, their peak signal-to-noise ratio, and its sample", style="bold"
    )
    console.print(table)
    for remark in _remarks(inspection, [each for each in values if each not in columns]):
        console.print(remark, style="dim")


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
    found, sentences = inspection.look.survey, []
    if (best := found.best) and not best.may_be_text:
        sentences.append(
            f"The best first-order target is {key_name(best.leakage, best.byte or 0)} under"
            f" {best.leakage} ({leakage_in_words(best.leakage)}), at sample"
            f" {inspection.stored(best.sample):,}."
        )
    elif found.weakest is None:
        sentences.append("There are too few traces to test anything.")
    else:
        sentences += [
            "No first-order leakage of the key is significant. That is what masking or too few"
            " traces look like, and it does not show that the device is safe.",
            sensitivity(found.weakest),
        ]
        if texts := leaking_texts(inspection.look):
            sentences.append(f"The {listed(texts)} may be what leaks, or the key may be wrong.")
        if left := list(untested(inspection.look, inspection.opened)):
            sentences.append(f"Not tested: {'; '.join(left)}.")
    if inspection.tvla and inspection.tvla.leaks and not found.leaks:
        sentences.append("The t-test below does find leakage.")
    if found.shares:
        places = " and ".join(f"{inspection.stored(test.sample):,}" for test in found.shares)
        sentences.append(f"Both shares of byte {found.shares[0].byte} leak, at samples {places}.")
    return " ".join(sentences)
