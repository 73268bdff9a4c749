"""`analyze.py traces`: what is in a file, and where it leaks."""

import json
import math
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from study.cli.messages import make_console, print_fields
from study.commands import command
from study.records.files import write_atomically
from study.records.rows import picked
from study.sca.aes import BLOCK
from study.sca.intake.inspection import Inspection, inspect_traces
from study.sca.intake.loading import Opened, open_data
from study.sca.intake.survey import (
    FALSE_ALARM_RATE,
    MASK,
    MASKED,
    SnrTest,
)
from study.sca.leakage import Leakage
from study.sca.report.snr_figure import snr_figure
from study.traces.options import ReadOptions
from study.traces.preprocessing.cutting import spans_in_words


def show_traces(data: Path, options: ReadOptions, plot: Path | None, as_json: bool) -> None:
    console = make_console()
    opened = open_data(data, options)
    source = opened.source
    if not as_json:
        print_fields(console, _description(opened))
    errors = make_console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Measuring", total=1)
        inspection = inspect_traces(opened, lambda done: progress.update(task, completed=done))
    suggestion = _command(data, options, inspection)
    plot = plot or Path("runs", f"{Path(source.name).stem}-snr.png")
    picture = snr_figure(inspection.found, inspection.stored)
    write_atomically(plot, picture.pdf if plot.suffix == ".pdf" else picture.png)
    if as_json:
        print(json.dumps(_document(inspection, plot) | {"command": suggestion}, indent=2))
        return
    print_fields(console, [("Checks", "passed"), *(("", note.text) for note in inspection.notes)])
    _print_table(console, inspection)
    console.print(f"\n{_conclusion(inspection)}\nPlot: {plot}\n")
    console.print(suggestion, soft_wrap=True)


def _description(opened: Opened) -> list[tuple[str, str]]:
    source, group = opened.source, opened.source.profiling
    attack = f" profiling and {source.attack.count:,} attack" if source.attack else ""
    fields = ", ".join(f"{name} ({values.shape[1]})" for name, values in group.fields.items())
    return [
        ("Traces", f"{group.count:,}{attack}, with {opened.stored_samples:,} samples each"),
        ("Holds", source.inventory),
        ("Fields", fields or "none recognised"),
    ]


def _print_table(console: Console, inspection: Inspection) -> None:
    tests = inspection.found.tests
    kinds = list(dict.fromkeys(test.leakage for test in tests if test.leakage != MASK))
    masks = {test.mask: test for test in tests if test.leakage == MASK}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in ("Byte", *kinds, *(["its mask"] if MASKED in kinds else [])):
        table.add_column(name, justify="right")

    def cell(test: SnrTest | None) -> str:
        if test is None:
            return "–"
        if test.snr.classes < 2:
            return "constant"
        if test.follows_time:
            return "follows time"
        if math.isinf(test.threshold):
            return "too few traces"
        place = inspection.stored(test.sample)
        return f"{test.peak:.3g} at {place:,}" if test.is_significant else "–"

    strongest = {(t.leakage, t.byte): t for t in sorted(tests, key=lambda t: t.peak)}
    for byte in range(BLOCK):
        own = [strongest.get((kind, byte)) for kind in kinds]
        if MASKED in kinds:
            own.append(masks[own[-1].mask] if own[-1] and own[-1].is_significant else None)
        table.add_row(str(byte), *map(cell, own))
    console.print("\nPeak signal-to-noise ratio, and its sample", style="bold")
    console.print(table)
    count = len(tests) * len(tests[0].snr.values)
    chance = f"{count:,} tests at a {FALSE_ALARM_RATE:.0%} chance of a false alarm"
    console.print(f"–: not above the threshold, which allows for all {chance}.", style="dim")
    if any(test.follows_time for test in tests):
        cause = "Its classes come in a fixed order, as from a counter"
        effect = "leakage could not be told from drift"
        console.print(f"follows time: not tested. {cause}, so {effect}.", style="dim")


def _conclusion(inspection: Inspection) -> str:
    found = inspection.found
    if best := found.best:
        sample = inspection.stored(best.sample)
        text = (
            f"The best first-order target is byte {best.byte} under {best.leakage}, at sample"
            f" {sample:,}."
        )
    elif all(math.isinf(test.threshold) for test in found.tests):
        text = "There are too few traces to test anything."
    else:
        text = (
            "No first-order leakage is significant. That is what masking, misalignment or too few "
            "traces look like, and it does not show that the device is safe."
        )
    if found.may_be_plaintext:
        text += (
            " Only id shows it, and there is one key or a few: it may be the plaintext that"
            " leaks, or the key may be wrong."
        )
    if found.shares:
        places = " and ".join(f"{inspection.stored(test.sample):,}" for test in found.shares)
        text += f" Both shares of byte {found.shares[0].byte} leak, at samples {places}."
    return text


def _document(inspection: Inspection, plot: Path) -> dict[str, Any]:
    def described(test: SnrTest) -> dict[str, Any]:
        place = picked(vars(test), "leakage", "byte") | {"sample": inspection.stored(test.sample)}
        return place | {"mask": test.mask, "snr": test.peak, "threshold": test.threshold}

    source, found = inspection.opened.source, inspection.found
    return {
        "traces": sum(group.count for group in source.groups),
        "attack_traces": source.attack.count if source.attack else None,
        "samples": inspection.opened.stored_samples,
        "fields": list(source.profiling.fields),
        "fixed_key": found.key_is_fixed,
        "notes": [note.text for note in inspection.notes],
        "best": found.best and described(found.best),
        "significant": [described(test) for test in found.tests if test.is_significant],
        "plot": str(plot),
    }


def _command(data: Path, options: ReadOptions, inspection: Inspection) -> str:
    found = inspection.found
    best = None if found.may_be_plaintext and found.shares else found.best
    leaking = [best] if best else found.shares or ()
    has_plaintext = any(test.leakage == Leakage.ID for test in found.tests)
    space = f"mlp_{best.leakage}" if best else "cnn_id" if has_plaintext else "cnn_hd"
    byte = leaking[0].byte if leaking else inspection.labelled
    words = ["--space", space, "--data", str(data)]
    words += [] if byte is None else ["--byte", str(byte)]
    if leaking:
        start, stop = min(test.span[0] for test in leaking), max(test.span[1] for test in leaking)
        words += ["--window", f"{inspection.stored(start)}:{inspection.stored(stop)}"]
    elif options.window:
        words += ["--window", spans_in_words(inspection.opened.preprocessing.windows)]
    words += ["--average", str(options.average)] if options.average else []
    words += ["--key", options.key.hex()] if options.key else []
    words += ["--attack-key", options.attack_key.hex()] if options.attack_key else []
    for role, name in (options.field or {}).items():
        words += ["--field", f"{role}={name}"]
    return command("run_study.py", *words)
