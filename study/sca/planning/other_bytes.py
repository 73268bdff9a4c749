"""The rest of the key, for --byte all: each byte's target and window."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from study.errors import reading
from study.sca.first_look import FirstLook
from study.sca.intake.leak_maps import leak_windows
from study.sca.intake.loading import check_fits_in_memory
from study.sca.intake.looking import prepared
from study.sca.intake.soundness import check_texts
from study.sca.leakage import AesTarget, Target, whole_value
from study.sca.planning.capture import Capture
from study.sca.planning.experiment import Experiment
from study.traces.checks import scan
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.step import Span
from study.traces.source import TraceSource


def other_experiments(
    experiment: Experiment, capture: Capture, stored: Mapping[str, Any]
) -> list[Experiment]:
    """They are sought in the whole trace, whatever --window is. `stored` keeps them in place."""
    data, traces, target = capture.data, capture.data.stored, experiment.target
    fields = [traces.profiling.fields, traces.attack.fields]
    bytes_ = [byte for byte in range(target.key_parts) if byte != target.byte]
    targets = [target.for_byte(byte, fields) for byte in bytes_]
    with reading(f"{data.name}, with --byte all"):
        if stored:
            steps = [Preprocessing.from_plain(stored[str(b)]["preprocessing"]) for b in bytes_]
        else:
            for each in targets:
                check_texts(traces, each)
            uncut = _whole_trace(capture, targets)
            spans = leak_windows(uncut.apply(traces.profiling), targets)
            steps = [
                uncut.narrowed(_share_windows(data.first_look, uncut, each) or own)
                for each, own in zip(targets, spans, strict=True)
            ]
        cuts = list(map(traces.preprocessed, steps))
        for cut in cuts:
            check_fits_in_memory(TraceSource(data.name, cut.profiling, cut.attack))
    return [
        replace(experiment, target=each, preprocessing=own, samples=cut.profiling.samples)
        for each, own, cut in zip(targets, steps, cuts, strict=True)
    ]


def _share_windows(look: FirstLook | None, steps: Preprocessing, target: Target) -> list[Span]:
    """Those of the target's value, if the first look found it masked in traces prepared alike."""
    masked = look.masked if look and look.preprocessing == steps else ()
    name = whole_value(target.leakage), target.byte
    return [(a, b) for leak in masked if (leak.leakage, leak.byte) == name for a, b in leak.spans]


def _whole_trace(capture: Capture, targets: Sequence[Target]) -> Preprocessing:
    steps, traces = capture.data.preprocessing, capture.data.stored
    whole = 0, min(traces.profiling.samples, traces.attack.samples)
    if steps.windows == (whole,):
        return steps
    cutting = Preprocessing.cutting(whole, steps.average)
    for group in (traces.profiling, traces.attack):
        scan(cutting.apply(group))
    own = [each for each in targets if not isinstance(each, AesTarget)]
    source = TraceSource(capture.data.name, traces.profiling, traces.attack)
    return prepared(source, cutting, capture.steps, own)
