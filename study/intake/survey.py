"""Where traces leak at first order, and what to attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from study.intake.metadata import has_aes_fields
from study.intake.snr import Snr, signal_to_noise
from study.sca.aes import BLOCK, Bytes
from study.sca.leakage import AesTarget, Leakage
from study.traces.source import TraceGroup

FALSE_ALARM_RATE = 0.01
"""Over all samples, bytes and models of a file."""

MASK, MASKED = "mask", "masked"
"""The two shares, tested by their Hamming weights."""

_ID_HANDICAP = 1.5
"""`id` sees all that `hw` does, and must do this much better to earn its 256 classes."""
_WINDOW_REACH = 250
_WINDOW_MARGIN = 10


@dataclass(frozen=True)
class Test:
    leakage: str
    """A leakage model, or a share."""
    byte: int | None
    mask: int | None
    """The column of the stored masks."""
    snr: Snr
    threshold: float

    @property
    def sample(self) -> int:
        return int(self.snr.values.argmax())

    @property
    def peak(self) -> float:
        return float(self.snr.values.max())

    @property
    def is_significant(self) -> bool:
        return self.peak > self.threshold

    @property
    def span(self) -> tuple[int, int]:
        """The strong, significant samples near the peak, with a margin."""
        strong = np.flatnonzero(self.snr.values > max(self.threshold, self.peak / 10))
        near = strong[abs(strong - self.sample) <= _WINDOW_REACH]
        return max(int(near[0]) - _WINDOW_MARGIN, 0), min(
            int(near[-1]) + 1 + _WINDOW_MARGIN, len(self.snr.values)
        )


@dataclass(frozen=True)
class Survey:
    tests: Sequence[Test]
    key_is_fixed: bool

    @property
    def best(self) -> Test | None:
        """The strongest significant first-order leakage."""
        significant = [test for test in self.tests if test.is_significant and test.mask is None]
        weights = [test for test in significant if test.leakage != Leakage.ID]
        # Under one key, `id` cannot tell the S-box from the plaintext.
        candidates = weights if self.key_is_fixed and weights else significant
        return max(
            candidates,
            key=lambda test: test.peak / (_ID_HANDICAP if test.leakage == Leakage.ID else 1),
            default=None,
        )

    @property
    def shares(self) -> tuple[Test, Test] | None:
        """The masked value and its mask that leak most, if both of a pair do."""
        leaking = [test for test in self.tests if test.is_significant]
        masks = {test.mask: test for test in leaking if test.leakage == MASK}
        pairs = [
            (test, masks[test.mask])
            for test in leaking
            if test.leakage == MASKED and test.mask in masks
        ]
        return max(pairs, key=lambda pair: pair[0].peak * pair[1].peak, default=None)


def survey(group: TraceGroup, on_progress: Callable[[float], None] = lambda _: None) -> Survey:
    """The traces must have a key and a text."""
    fields = group.fields
    labellings: dict[tuple[str, int | None, int | None], Bytes] = {
        (leakage.value, byte, None): target.true_labels(fields)
        for leakage in (Leakage.HW, Leakage.ID, Leakage.HD)
        for byte in range(BLOCK)
        if has_aes_fields(fields, target := AesTarget(leakage, byte))
        and fields[target.text_field].any()
    }
    if "masks" in fields and (Leakage.ID, 0, None) in labellings:
        masks = fields["masks"]
        for column in range(masks.shape[1]):
            labellings[MASK, None, column] = np.bitwise_count(masks[:, column])
        for byte in range(BLOCK):
            # ASCAD's files start at byte 0 or at byte 2, and end with a mask for all S-box outputs.
            for column in sorted({byte, byte - 2, masks.shape[1] - 1} & set(range(masks.shape[1]))):
                if np.ptp(masks[:, column]):
                    masked = labellings[Leakage.ID, byte, None] ^ masks[:, column]
                    labellings[MASKED, byte, column] = np.bitwise_count(masked)
    ratios = signal_to_noise(group, list(labellings.values()), on_progress)
    chance = FALSE_ALARM_RATE / (len(ratios) * group.samples)
    tests = [
        Test(*name, snr, snr.threshold(chance))
        for name, snr in zip(labellings, ratios, strict=True)
    ]
    return Survey(tests, bool((fields["key"] == fields["key"][0]).all()))
