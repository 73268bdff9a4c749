"""Where traces leak at first order, and what to attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from study.intake.metadata import has_aes_fields
from study.intake.snr import Snr, signal_to_noise
from study.sca.aes import BLOCK, Bytes
from study.sca.leakage import AesTarget, Leakage
from study.traces.source import FIELD_NAMES, TraceGroup

FALSE_ALARM_RATE = 0.01
"""Over all samples, bytes and models of a file."""

MASK, MASKED = "mask", "masked"
"""The two shares, tested by their Hamming weights."""

_ID_HANDICAP = 1.5
"""`id` sees all that `hw` does, and must do this much better to earn its 256 classes."""
_LEAST_EXPLAINED = 0.2
_MOST_REPEATS = 20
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
    def may_be_plaintext(self) -> bool:
        return self.key_is_fixed and self.best is not None and self.best.leakage == Leakage.ID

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


def survey(
    group: TraceGroup,
    on_progress: Callable[[float], None] = lambda _: None,
    key_bytes: Sequence[int] = range(BLOCK),
) -> Survey:
    """The traces must have a key and a text."""
    fields = group.fields
    labellings: dict[tuple[str, int | None, int | None], Bytes] = {
        (leakage.value, byte, None): target.true_labels(fields)
        for leakage in (Leakage.HW, Leakage.ID, Leakage.HD)
        for byte in key_bytes
        if has_aes_fields(fields, target := AesTarget(leakage, byte))
        and fields[target.text_field].any()
    }
    if "masks" in fields and (Leakage.ID, key_bytes[0], None) in labellings:
        masks = fields["masks"]
        for column in range(masks.shape[1]):
            labellings[MASK, None, column] = np.bitwise_count(masks[:, column])
        for byte in key_bytes:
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
    key_is_fixed = bool((fields["key"] == fields["key"][0]).all())
    if key_is_fixed:
        by_value = {test.byte: test for test in tests if test.leakage == Leakage.ID}
        tests = [
            _without_text_leakage(test, by_value[test.byte]) if test.leakage == Leakage.HW else test
            for test in tests
        ]
    return Survey(tests, key_is_fixed)


def independent_traces(group: TraceGroup, identities: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Copies of a trace, and a fixed text among random ones, would pass the test by themselves."""
    keep = np.zeros(group.count, bool)
    keep[np.unique(identities, return_index=True)[1]] = True
    text = next(
        group.fields[name]
        for name in FIELD_NAMES
        if name in group.fields and group.fields[name].any()
    )
    _, which, counts = np.unique(text, axis=0, return_inverse=True, return_counts=True)
    return keep & np.asarray(counts[which] <= _MOST_REPEATS * np.median(counts))


def _without_text_leakage(weight: Test, value: Test) -> Test:
    """Under one key, any grouping of the plaintext explains about 3% of the plaintext's leakage."""
    surely = np.maximum(value.snr.values - value.threshold, 0)
    own = weight.snr.values
    is_echo = own / (1 + own) < _LEAST_EXPLAINED * surely / (1 + surely)
    return replace(weight, snr=replace(weight.snr, values=np.where(is_echo & (own > 0), 0, own)))
