"""Where the labels of given targets leak at first order, and what follows from that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from study.sca.aes import BLOCK
from study.sca.intake.inputs import input_numbers
from study.sca.intake.leaks import FALSE_ALARM_RATE, Form, windows
from study.sca.intake.repeats import Labelling
from study.sca.intake.snr import signal_to_noise
from study.sca.intake.survey import survey
from study.sca.leakage import AesTarget, Target, is_identity, value_name
from study.traces.preprocessing.step import Span
from study.traces.source import TraceGroup

LABELS = "labels"

MOST_TRACES = 50_000
_DECOY_SAMPLES = 32
_TABLE_NEIGHBOURS = 7
"""This many wrong keys are passed over. A processor that fetches a whole word of its S-box table
really leaks the neighbouring entries: on an XMEGA, key XOR 1 does almost as well as the key."""
_GUESSES_PER_NEIGHBOUR = 32
"""Among few guesses fewer are passed over, so that the wrong key is still a lucky one."""


def leak_map(group: TraceGroup, target: Target) -> dict[str, list[float]]:
    """The SNR per sample of the labels and, if stored masks show them, of the two shares."""
    group = _first_traces(group)
    fields = group.fields
    labels, inputs = target.true_labels(fields), input_numbers([fields])
    units = Labelling(labels, target.keyed_bytes(fields), inputs).units()
    ratios = {LABELS: signal_to_noise(group, [labels], units)[0]}
    if "masks" in group.fields and isinstance(target, AesTarget):
        shares = survey(group, key_bytes=[target.byte]).shares or ()
        ratios |= {share.leakage: share.snr for share in shares}
    return {name: [float(f"{v:.4g}") for v in snr.values] for name, snr in ratios.items()}


def leak_windows(group: TraceGroup, targets: Sequence[Target]) -> list[list[Span]]:
    """For each target, the spans in which its value leaks, or else all samples."""
    group, own = _first_traces(group), [t for t in targets if not isinstance(t, AesTarget)]
    found = survey(group, key_bytes=[] if own else range(BLOCK), own=own, with_shares=False)
    chance = FALSE_ALARM_RATE / (len(targets) * len(Form) * group.samples)

    def spans(target: Target) -> list[Span]:
        name = value_name(target.leakage), target.byte
        tests = [each for each in found.tests if (each.intermediate, each.byte) == name]
        tests = [replace(each, threshold=each.snr.threshold(chance)) for each in tests]
        leaking = [each for each in tests if each.is_significant]
        leaking = [each for each in leaking if not each.may_be_text] or leaking
        return windows(leaking) if leaking else [(0, group.samples)]

    return list(map(spans, targets))


def hard_wrong_key(group: TraceGroup, target: Target) -> int:
    """The key, `shifted` by this, is a wrong key that explains well the samples that leak most.

    If only the text leaks, the right key may owe its labels' success to chance. A wrong key drawn
    at random would seldom be as lucky, and this one is: of the 255, it has the eighth highest peak
    SNR on the 32 samples where the right key's is highest.
    """
    group = _first_traces(group)
    hypotheses = target.hypotheses(group.fields)
    if is_identity(target.leakage):  # every key has the same classes, but not the same weights
        hypotheses = np.bitwise_count(hypotheses)
    strongest = np.argsort(-signal_to_noise(group, [hypotheses[:, 0]])[0].values)[:_DECOY_SAMPLES]
    chosen = np.concatenate([block[:, strongest] for block in group.blocks()])
    narrow = TraceGroup.in_memory(chosen, group.fields)
    ratios = signal_to_noise(narrow, [hypotheses[:, guess] for guess in range(1, target.guesses)])
    passed_over = min(_TABLE_NEIGHBOURS, target.guesses // _GUESSES_PER_NEIGHBOUR)
    return 1 + int(np.argsort([-snr.values.max() for snr in ratios])[passed_over])


def _first_traces(group: TraceGroup) -> TraceGroup:
    return group.part(0, min(group.count, MOST_TRACES))
