"""Which values a device masks, and where their shares leak: by stored masks, and without."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK
from study.sca.intake.candidates import Candidates, aes_targets
from study.sca.intake.class_sums import Matrix, clipped
from study.sca.intake.inputs import are_few, input_numbers, is_first
from study.sca.intake.leaks import (
    FALSE_ALARM_RATE,
    MASK,
    MASKED,
    PAIR_ALARM_RATE,
    SnrTest,
    Survey,
    share_pairs,
)
from study.sca.intake.pairs import (
    BRIEF_WORK,
    FULL_WORK,
    USUALLY_MASKED,
    PairLeak,
    PairSearch,
    search_pairs,
)
from study.sca.intake.snr import Snr
from study.sca.leakage import (
    BITS,
    AesTarget,
    Target,
    is_identity,
    is_linear,
    is_power_of_two,
    target_named,
    whole_value,
)
from study.traces.preprocessing.cutting import Average
from study.traces.preprocessing.step import Span
from study.traces.source import TraceGroup

Shares = tuple[SnrTest, SnrTest]

_UNMASKED_BYTES, _UNMASKED_SNR = 4, 0.5
_PARTLY_MASKED_TRACES, _PARTLY_MASKED_WORK = 20_000, FULL_WORK / 10
_TRACES_AT_SNR_1 = 250
"""A product that beats a first-order leak shows well within this over the leak's SNR."""
_OUTSHONE = 10
_LAYOUT_TRACES = 20_000
_ECHO_SHARE = 0.1
"""Of the SNR of the mask, or of another value under it. Across an S-box, about 1% of it echoes."""
_SAMPLES_PER_PASS = 4096


@dataclass(frozen=True)
class MaskedValue:
    leakage: str
    """The labels that are the value itself."""
    byte: int
    shares: Sequence[Shares]
    """Where each share leaks, for each way in which the value is masked. The strongest is first."""
    pair: PairLeak | None
    """None if only the stored masks show it."""

    @property
    def masks(self) -> list[int]:
        """Its columns of the stored masks."""
        return [mask.mask for _, mask in self.shares if mask.mask is not None]

    @property
    def factors(self) -> list[Span]:
        """Of its best centred product."""
        peaks = sorted((test.sample, test.sample + 1) for test in self.shares[0])
        return self.pair.spans if self.pair else peaks

    @property
    def samples(self) -> list[int]:
        """Where the two shares peak."""
        return [(start + stop) // 2 for start, stop in self.factors]

    @property
    def tests(self) -> list[SnrTest]:
        return [test for pair in self.shares for test in pair]

    @property
    def strength(self) -> float:
        """The SNR of the best product or, from the shares' SNRs, what it should be."""
        explained = [test.peak / (1 + test.peak) for test in self.shares[0]]
        return self.pair.test.peak if self.pair else explained[0] * explained[1] / 8


@dataclass(frozen=True)
class Masking:
    search: PairSearch
    values: Sequence[MaskedValue]
    """The strongest first."""


def find_masking(
    traces: TraceGroup,
    found: Survey,
    own: Sequence[Target] = (),
    on_progress: Callable[[float], None] = lambda _: None,
) -> Masking:
    """`found` is the first-order survey of these traces."""
    first_order = found.sure_peaks
    count, work = _effort(traces.count, list(first_order.values()))
    search = search_pairs(traces.part(0, count), own, work, on_progress)
    pairs = {
        (whole_value(leak.test.leakage), leak.test.byte or 0): leak
        for leak in search.leaks
        # The square of a strong first-order leak follows the value too, and adds nothing.
        if first_order.get(leak.test.key_byte, 0) < min(_OUTSHONE * leak.test.peak, 1)
    }
    shares: dict[tuple[str, int], list[Shares]] = {}
    for masked, mask in _stored_shares(traces, found, own):
        shares.setdefault((masked.hidden or "", masked.byte or 0), []).append((masked, mask))
    for name in sorted(pairs.keys() - shares.keys()):
        shares[name] = [_profile(traces, target_named(*name, own), pairs[name])]
    values = (MaskedValue(*name, each, pairs.get(name)) for name, each in shares.items())
    return Masking(search, sorted(values, key=lambda value: -value.strength))


def _effort(traces: int, first_order: Sequence[float]) -> tuple[int, float]:
    """The traces and the work for the search. The more leaks at first order, the less it adds."""
    if not first_order:
        return traces, FULL_WORK
    enough = max(_PARTLY_MASKED_TRACES, round(_TRACES_AT_SNR_1 / max(first_order)))
    is_unmasked = sum(snr >= _UNMASKED_SNR for snr in first_order) >= _UNMASKED_BYTES
    work = _PARTLY_MASKED_WORK * max(min(enough, traces) / _PARTLY_MASKED_TRACES, 1)
    return min(traces, enough), BRIEF_WORK if is_unmasked else min(work, FULL_WORK)


def _stored_shares(traces: TraceGroup, found: Survey, own: Sequence[Target]) -> list[Shares]:
    """The survey knows ASCAD's layouts. Here each mask that leaks is tried on every value."""
    if "masks" not in traces.fields:
        return []
    # Among repeated inputs, any value follows any masked text a little.
    is_new = is_first(input_numbers([traces.fields]))
    some = traces.taken(np.flatnonzero(is_new)[:_LAYOUT_TRACES])
    columns = {t.mask or 0 for t in found.tests if t.leakage == MASK and t.is_significant}
    hidden = {target: target.true_labels(some.fields) for target in _maskable(some, own)}
    tests = [test for test in found.tests if test.leakage == MASK or is_new.all()]
    for column in sorted(columns):
        tried = Candidates(some.fields)
        for target, values in hidden.items():
            tried.add_masked(str(target.leakage), target.byte, values, column, target.classes)
        chance = PAIR_ALARM_RATE / (len(columns) * max(len(tried), 1) * some.samples)
        tests += tried.measured(some, chance)
    kept: list[Shares] = []
    for masked, mask in share_pairs(tests):
        stronger = [
            each for each, _ in kept if (each.byte, each.mask) == (masked.byte, masked.mask)
        ]
        others = [mask, *stronger, *_masked_text(some, masked, own)]
        echoes = _ECHO_SHARE * np.max([test.snr.values for test in others], axis=0).clip(0)
        if (masked.snr.values > masked.threshold + echoes).any():
            kept.append((masked, mask))
    return kept


def _maskable(traces: TraceGroup, own: Sequence[Target]) -> Iterator[Target]:
    """Under few keys, a value before the S-box is the text."""
    yield from (each for each in own if is_power_of_two(each.classes))
    for leakage in filter(is_identity, aes_targets(traces.fields)):
        targets = [AesTarget(leakage, byte) for byte in range(BLOCK)]
        is_keyed = is_linear(leakage) and not are_few(targets[0].key_bytes(traces.fields))
        if is_keyed or leakage in USUALLY_MASKED:
            yield from targets


def _masked_text(traces: TraceGroup, masked: SnrTest, own: Sequence[Target]) -> list[SnrTest]:
    """The tests of the text under the same mask, if so few keys let that pass for the value."""
    target, text = (
        target_named(masked.hidden or "", masked.byte or 0, own),
        Candidates(traces.fields),
    )
    if are_few(target.key_bytes(traces.fields), target.guesses):
        values = target.text_bytes(traces.fields)
        text.add_masked(target.text_field, target.byte, values, masked.mask or 0)
    return text.measured(traces, FALSE_ALARM_RATE)


def _profile(traces: TraceGroup, target: Target, leak: PairLeak) -> Shares:
    """Each share's leakage along the trace: the SNR of its product with the other's best place."""
    coarse = Average(leak.width).apply(traces) if leak.width > 1 else traces
    peaks = [start // leak.width for start in leak.starts]
    probes, ratios = _probes(coarse, target, peaks), np.zeros((2, coarse.samples), np.float32)
    for left in range(0, coarse.samples, _SAMPLES_PER_PASS):
        samples, done = slice(left, left + _SAMPLES_PER_PASS), 0
        sums, totals, squares = np.zeros_like(ratios[:, samples], float), 0.0, 0.0
        for part in clipped(coarse, samples):
            sums += probes[done : done + len(part)].T @ part
            totals, squares = totals + part.sum(axis=0), squares + np.square(part).sum(axis=0)
            done += len(part)
        variances = np.maximum(squares / done - (totals / done) ** 2, 1e-9)
        ratios[:, samples] = (sums**2 / variances - 1) / done

    def curve(name: str, values: NDArray[np.float32], peak: int) -> SnrTest:
        spread = np.pad(values.repeat(leak.width), (0, traces.samples % leak.width))
        snr = Snr(spread, traces.count, 2)
        threshold = min(snr.threshold(FALSE_ALARM_RATE / len(values)), values[peak] / 2)
        return replace(leak.test, leakage=name, snr=snr, threshold=threshold)

    return curve(MASKED, ratios[0], peaks[1]), curve(MASK, ratios[1], peaks[0])


def _probes(traces: TraceGroup, target: Target, pair: Sequence[int]) -> Matrix:
    """Each sample of the pair times what their product leaks, centred and of length 1."""
    both = np.hstack([np.concatenate(list(clipped(traces, slice(at, at + 1)))) for at in pair])
    both -= both.mean(axis=0)
    labels = target.true_labels(traces.fields)
    terms = np.column_stack([BITS[labels], labels])
    terms -= terms.mean(axis=0)
    probes = both * (terms @ np.linalg.lstsq(terms, both.prod(axis=1))[0])[:, None]
    probes -= probes.mean(axis=0)
    return np.asarray(probes / np.linalg.norm(probes, axis=0), np.float32)
