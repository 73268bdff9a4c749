"""The rest of the key, for --byte all: each byte's labels and window."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from study.errors import reading
from study.sca.aes import BLOCK
from study.sca.intake.leak_maps import leak_windows
from study.sca.intake.loading import check_fits_in_memory
from study.sca.intake.soundness import check_texts
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment
from study.traces.checks import scan
from study.traces.source import TraceSource


def other_experiments(
    experiment: Experiment, data: StudyData, stored: Mapping[str, Any]
) -> list[Experiment]:
    """They are sought in the whole trace, whatever --window is. `stored` keeps them in place."""
    uncut = data.uncut
    length = min(uncut.profiling.samples, uncut.attack.samples)
    whole, fields = data.cut((0, length)), [uncut.profiling.fields, uncut.attack.fields]
    key_length = uncut.attack.fields["key"].shape[1] if "key" in uncut.attack.fields else BLOCK
    bytes_ = [byte for byte in range(min(key_length, BLOCK)) if byte != experiment.target.byte]
    targets = [experiment.target.for_byte(byte, fields) for byte in bytes_]
    with reading(f"{data.name}, with --byte all"):
        if stored:
            windows = [tuple(stored[str(byte)]["window"]) for byte in bytes_]
        else:
            for group in (whole.profiling, whole.attack):
                scan(group)
            for target in targets:
                check_texts(whole, target)
            spans = leak_windows(whole.profiling, targets)
            windows = [(start * data.average, stop * data.average) for start, stop in spans]
        for cut in map(data.cut, set(windows)):
            check_fits_in_memory(TraceSource(data.name, cut.profiling, cut.attack))
    return [
        replace(
            experiment, target=target, window=window, samples=data.cut(window).profiling.samples
        )
        for target, window in zip(targets, windows, strict=True)
    ]
