"""Where traces leak at first order, and what to attack."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK, SHIFT_ROWS, Bytes
from study.sca.intake.inputs import are_few, input_numbers, is_first, is_fixed, is_recorded
from study.sca.intake.metadata import has_aes_fields
from study.sca.intake.repeats import Labelling, measure
from study.sca.intake.snr import Snr
from study.sca.leakage import AesTarget, Leakage, is_identity
from study.traces.source import TraceGroup

FALSE_ALARM_RATE = 0.01
"""The chance of any false peak in a file. Its samples, bytes and models share it (Bonferroni)."""

MASK, MASKED = "mask", "masked"
"""The two shares, tested by their Hamming weights."""

_ID_HANDICAP = 1.5
"""`id` sees all that `hw` does, and must do this much better to earn its 256 classes."""
_WINDOW_REACH = 250
_WINDOW_MARGIN = 10

_Name = tuple[str, int | None, int | None]
"""A test's leakage, byte and mask."""


@dataclass(frozen=True)
class SnrTest:
    """The SNR of one leakage model and byte, and the threshold above which it is significant."""

    leakage: str
    """A leakage model, or a share."""
    byte: int | None
    mask: int | None
    """The column of the stored masks."""
    snr: Snr
    threshold: float
    follows_time: bool = False
    """Its classes come in a fixed order, so that no leakage could be told from drift."""

    @property
    def sample(self) -> int:
        """Where the SNR peaks."""
        return int(self.snr.values.argmax())

    @property
    def peak(self) -> float:
        return float(self.snr.values.max())

    @property
    def merit(self) -> float:
        """The peak, on a scale on which leakage models compare."""
        return self.peak / (_ID_HANDICAP if is_identity(self.leakage) else 1)

    @property
    def is_significant(self) -> bool:
        return self.peak > self.threshold and not self.follows_time

    @property
    def span(self) -> tuple[int, int]:
        """The strong, significant samples near the peak, with a margin."""
        strong = np.flatnonzero(self.snr.values > max(self.threshold, self.peak / 10))
        near = strong[abs(strong - self.sample) <= _WINDOW_REACH]
        start, stop = int(near[0]) - _WINDOW_MARGIN, int(near[-1]) + 1 + _WINDOW_MARGIN
        return max(start, 0), min(stop, len(self.snr.values))


@dataclass(frozen=True)
class Survey:
    tests: Sequence[SnrTest]
    key_is_fixed: bool
    few_keys: Collection[int]
    """The bytes whose key has one value or a few."""

    @property
    def best(self) -> SnrTest | None:
        """The strongest significant first-order leakage."""
        significant = [test for test in self.tests if test.is_significant and test.mask is None]
        candidates = [test for test in significant if not self._may_be_text(test)] or significant
        return max(candidates, key=lambda test: test.merit, default=None)

    @property
    def may_be_plaintext(self) -> bool:
        return self.best is not None and self._may_be_text(self.best)

    def _may_be_text(self, test: SnrTest) -> bool:
        """Under few keys, `id` cannot tell the S-box from the plaintext."""
        return is_identity(test.leakage) and test.byte in self.few_keys

    @property
    def shares(self) -> tuple[SnrTest, SnrTest] | None:
        """The masked value and its mask that leak most, if both of a pair do."""
        leaking = [test for test in self.tests if test.is_significant]
        masks = {test.mask: test for test in leaking if test.leakage == MASK}
        masked = [test for test in leaking if test.leakage == MASKED]
        pairs = [(test, masks[test.mask]) for test in masked if test.mask in masks]
        return max(pairs, key=lambda pair: pair[0].peak * pair[1].peak, default=None)


def survey(
    group: TraceGroup,
    on_progress: Callable[[float], None] = lambda _: None,
    key_bytes: Sequence[int] = range(BLOCK),
) -> Survey:
    """Tests the SNR of every leakage model and key byte and, with stored masks, of both shares.

    The traces must have a key and a text.
    """
    fields, inputs = group.fields, input_numbers([group.fields])
    labellings: dict[_Name, Labelling] = {
        (leakage.value, byte, None): Labelling.of(target, fields, inputs)
        for leakage in (Leakage.HW, Leakage.ID, Leakage.HD)
        for byte in key_bytes
        if has_aes_fields(fields, target := AesTarget(leakage, byte))
        and is_recorded(fields, target.text_field)
    }
    if "masks" in fields and (Leakage.ID, key_bytes[0], None) in labellings:
        masks, masked_inputs = fields["masks"], input_numbers([fields], ("key", "masks"))

        def share(values: Bytes) -> Labelling:
            return Labelling(np.bitwise_count(values), values, masked_inputs)

        for column in range(masks.shape[1]):
            labellings[MASK, None, column] = share(masks[:, column])
        for byte in key_bytes:
            # ASCAD's files start at byte 0 or at byte 2, and end with a mask for all S-box outputs.
            for column in sorted({byte, byte - 2, masks.shape[1] - 1} & set(range(masks.shape[1]))):
                if np.ptp(masks[:, column]):
                    outputs = labellings[Leakage.ID, byte, None].labels
                    labellings[MASKED, byte, column] = share(outputs ^ masks[:, column])
    chance = FALSE_ALARM_RATE / (len(labellings) * group.samples)
    keys = fields["key"][is_first(inputs)]
    few_keys = {byte for byte in key_bytes if are_few(keys[:, byte])}
    # Labels that are a function of one text byte are set beside all of that byte's values.
    finer: dict[_Name, _Name] = {(Leakage.HW, b, None): (Leakage.ID, b, None) for b in few_keys}
    shown = list(labellings)
    for byte in (each for each in few_keys if SHIFT_ROWS[each] == each):
        if distance := labellings.get((Leakage.HD, byte, None)):
            name = finer[Leakage.HD, byte, None] = "last round input", byte, None
            labellings[name] = replace(distance, labels=distance.values)
    measured = measure(group, list(labellings.values()), on_progress)
    tests = {
        name: SnrTest(*name, snr, snr.threshold(chance), follows_time)
        for name, (snr, follows_time) in zip(labellings, measured, strict=True)
    }
    sound = [
        _without_text_leakage(tests[name], tests[finer[name]]) if name in finer else tests[name]
        for name in shown
    ]
    return Survey(sound, bool((keys == keys[0]).all()), few_keys)


def independent_traces(group: TraceGroup, identities: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Per trace, whether to survey it. Copies, or one fixed text, would pass the test alone."""
    return is_first(identities.view(np.int64)) & ~is_fixed(input_numbers([group.fields]))


def _without_text_leakage(weight: SnrTest, value: SnrTest) -> SnrTest:
    """The test of a Hamming weight, with 0 at the samples that the text's leakage could explain.

    Under few keys, any grouping of a text byte explains some of that byte's leakage. `value` tests
    all of the byte's values, with n traces each. Those traces move together, and so chance alone
    makes the weight's F-ratio larger by Kish's design effect:

        r = max(SNR of value − SNR of weight, 0) / (1 + SNR of value)
        design effect = 1 + (n − 1) r

    r is the share that the value explains of what the weight leaves, with negative SNRs taken as 0.
    A significant sample stands only if its F-ratio reaches the critical one times that effect.
    """
    own, finer = np.maximum(weight.snr.values, 0), np.maximum(value.snr.values, 0)
    design_effect = 1 + (value.snr.class_size - 1) * np.maximum(finer - own, 0) / (1 + finer)
    by_chance = (weight.snr.classes - 1) / weight.snr.traces
    raised_threshold = (weight.threshold + by_chance) * design_effect
    is_echo = (own > weight.threshold) & (own + by_chance < raised_threshold)
    return replace(weight, snr=replace(weight.snr, values=np.where(is_echo, 0, weight.snr.values)))
