"""Where the labels of given targets leak at first order, and what follows from that."""

from collections.abc import Sequence

import numpy as np

from study.sca.intake.inputs import input_numbers
from study.sca.intake.repeats import Labelling, Measured, measure
from study.sca.intake.snr import signal_to_noise
from study.sca.intake.survey import FALSE_ALARM_RATE, SnrTest, survey
from study.sca.leakage import AesTarget, Target, is_identity
from study.traces.source import TraceGroup

LABELS = "labels"

_MOST_TRACES = 50_000
_DECOY_SAMPLES = 32
_TABLE_NEIGHBOURS = 7
"""This many wrong keys are passed over. A processor that fetches a whole word of its S-box table
really leaks the neighbouring entries: on an XMEGA, key XOR 1 does almost as well as the key."""
_GUESSES_PER_NEIGHBOUR = 32
"""Among few guesses fewer are passed over, so that the wrong key is still a lucky one."""


def leak_map(group: TraceGroup, target: Target) -> dict[str, list[float]]:
    """The SNR per sample of the labels and, if stored masks show them, of the two shares."""
    group = _first_traces(group)
    ratios = {LABELS: _measure(group, [target])[0].snr}
    if "masks" in group.fields and isinstance(target, AesTarget):
        shares = survey(group, key_bytes=[target.byte]).shares or ()
        ratios |= {share.leakage: share.snr for share in shares}
    return {name: [float(f"{v:.4g}") for v in snr.values] for name, snr in ratios.items()}


def leak_windows(group: TraceGroup, targets: Sequence[Target]) -> list[tuple[int, int]]:
    """For each target, the (start, stop) of the samples around its SNR's peak, or else of all."""
    group = _first_traces(group)
    chance = FALSE_ALARM_RATE / (len(targets) * group.samples)
    tests = [
        SnrTest(target.leakage, target.byte, None, snr, snr.threshold(chance), follows_time)
        for target, (snr, follows_time) in zip(targets, _measure(group, targets), strict=True)
    ]
    return [test.span if test.is_significant else (0, group.samples) for test in tests]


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


def _measure(group: TraceGroup, targets: Sequence[Target]) -> list[Measured]:
    inputs = input_numbers([group.fields])
    return measure(group, [Labelling.of(target, group.fields, inputs) for target in targets])


def _first_traces(group: TraceGroup) -> TraceGroup:
    return group.part(0, min(group.count, _MOST_TRACES))
