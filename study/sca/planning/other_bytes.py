"""The rest of the key, for --byte all: each byte's target and window."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from study.errors import reading
from study.sca.intake.leak_maps import leak_windows
from study.sca.intake.loading import check_fits_in_memory
from study.sca.intake.soundness import check_texts
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment
from study.traces.checks import scan
from study.traces.options import PreparationOptions
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.source import TraceSource


def other_experiments(
    experiment: Experiment, data: StudyData, stored: Mapping[str, Any], options: PreparationOptions
) -> list[Experiment]:
    """They are sought in the whole trace, whatever --window is. `stored` keeps them in place."""
    traces, average = data.stored, data.preprocessing.average
    fields = [traces.profiling.fields, traces.attack.fields]
    bytes_ = [byte for byte in range(experiment.target.key_parts) if byte != experiment.target.byte]
    targets = [experiment.target.for_byte(byte, fields) for byte in bytes_]

    @cache
    def fitted(start: int, stop: int) -> Preprocessing:
        cutting = Preprocessing.cutting((start, stop), average)
        return cutting.fitted(traces.profiling, None, options, None)

    with reading(f"{data.name}, with --byte all"):
        if stored:
            steps = [
                Preprocessing.from_plain(stored[str(byte)]["preprocessing"]) for byte in bytes_
            ]
        else:
            uncut = fitted(0, min(traces.profiling.samples, traces.attack.samples))
            whole = traces.preprocessed(uncut)
            for group in (whole.profiling, whole.attack):
                scan(group)
            for target in targets:
                check_texts(whole, target)
            spans = leak_windows(whole.profiling, targets)
            steps = [fitted(*map(uncut.position, span)) for span in spans]
        cuts = list(map(traces.preprocessed, steps))
        for cut in cuts:
            check_fits_in_memory(TraceSource(data.name, cut.profiling, cut.attack))
    return [
        replace(experiment, target=target, preprocessing=own, samples=cut.profiling.samples)
        for target, own, cut in zip(targets, steps, cuts, strict=True)
    ]
