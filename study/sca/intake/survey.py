"""Tests every intermediate value of every key byte for first-order leakage, in one pass."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK
from study.sca.intake.candidates import Candidates, aes_targets
from study.sca.intake.inputs import input_numbers, is_first, is_fixed
from study.sca.intake.leaks import FALSE_ALARM_RATE, PAIR_ALARM_RATE, Survey
from study.sca.leakage import AesTarget, Leakage, Target
from study.traces.source import TraceGroup


def survey(
    group: TraceGroup,
    on_progress: Callable[[float], None] = lambda _: None,
    key_bytes: Sequence[int] = range(BLOCK),
    own: Sequence[Target] = (),
    with_shares: bool = True,
) -> Survey:
    """Tests all `aes_targets`, the user's `own` and, with stored masks, both shares."""
    fields, tests = group.fields, Candidates(group.fields)
    tests.add_aes(key_bytes)
    for target in own:
        tests.add_own(target)
    if with_shares and key_bytes and "masks" in fields and Leakage.ID in aes_targets(fields):
        _add_shares(tests, key_bytes)
    is_one_key = "key" in fields and bool((fields["key"] == fields["key"][0]).all())
    if not tests:
        return Survey([], is_one_key)
    chance = (FALSE_ALARM_RATE - 2 * PAIR_ALARM_RATE) / (len(tests) * group.samples)
    return Survey(tests.measured(group, chance, on_progress), is_one_key)


def _add_shares(tests: Candidates, key_bytes: Sequence[int]) -> None:
    columns = range(tests.fields["masks"].shape[1])
    for column in columns:
        tests.add_mask(column)
    for byte in key_bytes:
        outputs = AesTarget(Leakage.ID, byte).true_labels(tests.fields)
        # ASCAD's files start at byte 0 or at byte 2, and end with a mask for all S-box outputs.
        for column in sorted({byte, byte - 2, len(columns) - 1} & set(columns)):
            tests.add_masked(Leakage.ID.value, byte, outputs, column)


def independent_traces(group: TraceGroup, identities: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Per trace, whether to survey it. Copies, or one fixed text, would pass the test alone."""
    return is_first(identities.view(np.int64)) & ~is_fixed(input_numbers([group.fields]))
