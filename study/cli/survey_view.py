"""`analyze.py traces`: what is in a file, and where it leaks."""

import json
from pathlib import Path
from typing import Any

from rich.progress import Progress

from study.cli.messages import make_console, print_fields
from study.cli.survey_figure import survey_figure
from study.cli.survey_table import conclusion, print_survey
from study.cli.tvla_view import print_tvla, tvla_document
from study.commands import command
from study.options import flag
from study.records.files import write_atomically
from study.records.rows import picked
from study.sca.custom_target import own_targets
from study.sca.intake.inspection import Inspection, inspect_traces
from study.sca.intake.leaks import SnrTest, windows
from study.sca.intake.loading import Opened, open_data
from study.sca.intake.summary import masked_leak, pair_reach, space_for
from study.sca.planning.plugins import load_plugin
from study.sca.planning.request import SideChannelRequest, option_text
from study.sca.planning.settings import Slips
from study.traces.preprocessing.cutting import spans_in_words

_LONGEST_FOR_ALL_BYTES = 1400
"""Samples: as many as the paper's networks had. Beyond that, a window is for one byte."""
_MASKED_STUDY = {"models": 12, "epochs": 20}
"""The classical attacks give the verdict there. The paper's 500 and 200 would take days."""
_MASKED_KEYS = ("leakage", "byte", "samples", "snr", "masks", "places")


def show_traces(data: Path, request: SideChannelRequest, plot: Path | None, as_json: bool) -> None:
    """`request` has the options that a study of the file would take too."""
    console = make_console()
    opened = open_data(data, request, as_aes=not request.labels)
    if not as_json:
        print_fields(console, _description(opened))
    fields, own = [group.fields for group in opened.source.groups], []
    if request.labels:
        own = own_targets(load_plugin("--labels", request.labels).function, None, fields)
    errors = make_console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Measuring", total=1)
        inspection = inspect_traces(
            opened,
            request,
            own,
            request.slips is not Slips.KEEP,
            lambda done: progress.update(task, completed=done),
            lambda done: progress.update(task, completed=done, description="Pairing samples"),
        )
    suggestion = _command(data, request, inspection) if inspection.look.survey.tests else None
    plot = plot or Path("runs", f"{Path(opened.source.name).stem}-snr.png")
    picture = survey_figure(inspection)
    write_atomically(plot, picture.pdf if plot.suffix == ".pdf" else picture.png)
    if as_json:
        print(json.dumps(_document(inspection, plot) | {"command": suggestion}, indent=2))
        return
    steps = inspection.look.preprocessing
    notes = [("", note.text) for note in inspection.notes]
    prepared = "; ".join([*([] if steps.is_plain else [steps.describe()]), *steps.tried.left_alone])
    print_fields(console, [("Checks", "passed"), *notes, ("Taken", prepared)])
    if inspection.look.survey.tests:
        print_survey(console, inspection)
        console.print(f"\n{conclusion(inspection)}")
    if inspection.tvla:
        print_tvla(console, inspection.tvla, inspection.stored)
    console.print(f"Plot: {plot}\n")
    console.print(
        suggestion or "A study needs the key and a text: give --key or --field.", soft_wrap=True
    )


def _description(opened: Opened) -> list[tuple[str, str]]:
    source, group = opened.source, opened.source.profiling
    attack = f" profiling and {source.attack.count:,} attack" if source.attack else ""
    fields = ", ".join(f"{name} ({values.shape[1]})" for name, values in group.fields.items())
    return [
        ("Traces", f"{group.count:,}{attack}, with {opened.stored_samples:,} samples each"),
        ("Holds", source.inventory),
        ("Fields", fields or "none recognised"),
    ]


def _document(inspection: Inspection, plot: Path) -> dict[str, Any]:
    def described(test: SnrTest) -> dict[str, Any]:
        place = picked(vars(test), "leakage", "byte") | {"sample": inspection.stored(test.sample)}
        place |= {"mask": test.mask, "snr": test.peak, "threshold": test.threshold}
        return place | {"may_be_text": test.may_be_text}

    source, found = inspection.opened.source, inspection.look.survey
    by_merit = sorted((test for test in found.tests if test.is_significant), key=SnrTest.merit)
    significant = {(test.leakage, test.byte, test.mask): test for test in by_merit}
    return {
        "traces": sum(group.count for group in source.groups),
        "attack_traces": source.attack.count if source.attack else None,
        "samples": inspection.opened.stored_samples,
        "fields": list(source.profiling.fields),
        "fixed_key": found.key_is_fixed,
        "notes": [note.text for note in inspection.notes],
        "best": found.best and described(found.best),
        "significant": list(map(described, reversed(significant.values()))),
        "weakest_snr": found.weakest,
        "masked": [
            picked(vars(masked_leak(value, inspection.look)), *_MASKED_KEYS)
            for value in inspection.masked
        ],
        "pairs": vars(pair_reach(inspection.look)),
        "preprocessing": inspection.look.preprocessing.describe(),
        "tvla": inspection.tvla and tvla_document(inspection.tvla, inspection.stored),
        "plot": str(plot),
    }


def _command(data: Path, request: SideChannelRequest, inspection: Inspection) -> str:
    found, steps = inspection.look.survey, inspection.look.preprocessing
    best = found.best if found.best and not found.best.may_be_text else None
    masked = inspection.masked
    leaking = found.about(best) if best else masked[0].tests if masked else []
    labels = best.leakage if best else None, masked[0].leakage if masked else None
    space = "mlp_id" if request.labels else space_for(*labels, inspection.traces.fields)
    byte = leaking[0].byte if leaking else inspection.labelled
    asked = steps.windows if request.window else ()
    everything = [test for leak in found.leaks for test in found.about(leak)]
    everything += [test for value in masked for test in value.tests]
    wide = windows([*leaking, *everything]) if leaking else []
    is_short = sum(stop - start for start, stop in wide) <= _LONGEST_FOR_ALL_BYTES
    spans = steps.stored_spans(wide if is_short else windows(leaking)) if leaking else asked
    given = {
        "byte": byte,
        "window": spans_in_words(spans) or None,
        "filter": option_text(request.filter),
        **picked(vars(request), "average", "align", "level", "slips", "labels"),
        **{
            name: key and key.hex()
            for name, key in picked(vars(request), "key", "attack_key").items()
        },
    }
    given |= _MASKED_STUDY if masked and not best else {}
    words = ["--space", space, "--data", str(data)]
    words += [
        w for name, each in given.items() if each is not None for w in (flag(name), str(each))
    ]
    for role, name in (request.field or {}).items():
        words += ["--field", f"{role}={name}"]
    return command("run_study.py", *words)
