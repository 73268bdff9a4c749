"""From a look at the traces to what a study keeps of it: the leaks to attack, and its limits."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from study.sca.first_look import FirstLook, Leak, MaskedLeak, PairReach
from study.sca.intake.candidates import aes_targets
from study.sca.intake.inputs import TEXTS, is_recorded
from study.sca.intake.leaks import Form, SnrTest, windows
from study.sca.intake.looking import Look
from study.sca.intake.masking import MaskedValue
from study.sca.intake.measurements import Measurements
from study.sca.intake.tvla import Tvla
from study.sca.leakage import Fields, Leakage, is_linear, whole_value
from study.traces.preprocessing.cutting import Keep, spans_in_words
from study.traces.preprocessing.step import Span
from study.words import listed

_WHOLE_UP_TO = 1024
"""Traces this short stay whole: a template cancels noise with samples that do not leak."""
_FEWEST_SIBLINGS = 2
_MASKED_WHOLE_UP_TO, _MOST_MASKED = 256, 512
"""The attacks on a masked value cost as the square of their samples."""


def summarised(
    look: Look,
    t_test: Tvla | None,
    split: Measurements,
    lacks_ciphertext: bool,
    warnings: Sequence[str],
) -> FirstLook:
    """`split` has every stored sample."""
    found = look.survey
    doubtful = [test for test in found.doubtful if _is_worth_attacking(test, look, split)]
    tested = [test for test in found.tests if test.mask is None]
    attackable = {(test.intermediate, test.byte) for test in tested if not is_linear(test.leakage)}
    return FirstLook(
        look.preprocessing,
        look.preprocessing.tried.left_alone,
        look.traces.count,
        list(dict.fromkeys(test.intermediate for test in tested)),
        # A preprocessing that was chosen for its leakage is one more try for luck.
        max(len(attackable), 1) * max(look.preprocessing.tried.judged, 1),
        None if found.weakest is None else float(f"{found.weakest:.3g}"),
        [_leak(test, look) for test in (*found.leaks, *found.fainter, *doubtful)],
        found.best.leakage if found.best and not found.best.may_be_text else None,
        leaking_texts(look),
        [masked_leak(value, look) for value in look.masking.values],
        pair_reach(look),
        _peak(t_test, look) if t_test and t_test.leaks else None,
        list(untested(look, split.attack.samples, lacks_ciphertext)),
        warnings,
    )


def _peak(t_test: Tvla, look: Look) -> list[float]:
    strongest = max((each for each in t_test.tests if each.leaks), key=lambda each: each.peak)
    return [round(strongest.peak, 1), look.preprocessing.position(strongest.sample)]


def space_for(leakage: str | None, masked: str | None, profiling: Fields) -> str:
    """MLPs suit the labels that leak at first order, and an XOR head those that are `masked`.

    Without either, the paper's CNNs may find something. Under one key the labels are a weight,
    since nothing could confirm what a network finds of the value itself.
    """
    if leakage in list(Leakage):
        return f"mlp_{leakage}"
    has_keys = "key" in profiling and np.ptp(profiling["key"], axis=0).any()
    if masked in list(Leakage):
        weight = next(e for e in Leakage if e.is_weight and whole_value(e) == masked)
        return f"xor_{masked if has_keys else weight}"
    if not is_recorded(profiling, "plaintext"):
        return "cnn_hd"
    return "cnn_id" if has_keys else "cnn_hw"


def leaking_texts(look: Look) -> list[str]:
    """Those that seem to leak. Under few keys, the S-box's input would look the same."""
    doubtful = (test.leakage for test in look.survey.significant if test.may_be_text)
    texts = {Leakage(each).intermediate.text for each in doubtful if each in list(Leakage)}
    return [name for name in TEXTS if name in (*texts, *look.strong_texts)]


def untested(look: Look, stored_samples: int, lacks_ciphertext: bool) -> Iterator[str]:
    """Noun phrases for what the capture or the options kept from the survey."""
    fields, steps = look.traces.fields, look.preprocessing
    if sum(stop - start for start, stop in steps.windows) < stored_samples:
        yield f"the samples outside {spans_in_words(steps.windows)}"
    if steps.average > 1:
        yield f"leakage that averaging by {steps.average} cancels"
    if look.traces.count < look.available:
        yield f"the other {look.available - look.traces.count:,} profiling traces, to save time"
    if not aes_targets(fields):
        yield "any value but your own labels"
        return
    if not is_recorded(fields, "plaintext"):
        yield "the first round, for which the file lacks the plaintext"
    elif lacks_ciphertext:
        yield "decryption (if the stored text is its input, name that the ciphertext with --field)"
    if look.survey.key_is_fixed:
        yield "the text XOR the key, which one key cannot tell from the text"
    lines = [test for test in look.survey.tests if test.form is Form.LINE]
    moving = {test.key_byte for test in lines if test.snr.levels > 1}
    if constant := sorted({test.byte or 0 for test in lines if test.key_byte not in moving}):
        yield f"bytes {listed(map(str, constant))}, whose text never changes"


def _is_worth_attacking(test: SnrTest, look: Look, split: Measurements) -> bool:
    """Whether a test that the text could explain shows more than bits of the text.

    Another attack key settles it. Under one key nothing can, but the verdict should say so where
    the bits follow the key's, or where there is more than bits.
    """
    target = look.target(test)
    keys, attacked = (target.key_bytes(each.fields) for each in (split.profiling, split.attack))
    if (keys != attacked[-1]).mean() > 0.5 or not is_linear(test.leakage):
        return True
    return test.form is Form.LINE and attacked[-1] not in (0, 255)


def _leak(test: SnrTest, look: Look) -> Leak:
    found, samples = look.survey, look.traces.samples
    own = windows(found.about(test))
    siblings = [
        other
        for other in found.leaks
        if other.intermediate == test.intermediate
        and other.byte != test.byte
        # The bytes of a register leak together, and those of a program one after the other.
        and other.snr.values[test.sample] > other.peak / 2
    ]
    has_siblings = len(siblings) >= _FEWEST_SIBLINGS and test.leakage in list(Leakage)
    spans: list[Span] = windows([*found.about(test), *siblings]) if has_siblings else own
    return Leak(
        test.leakage,
        test.byte or 0,
        look.preprocessing.position(test.sample),
        float(f"{test.peak:.4g}"),
        [list(span) for span in ([(0, samples)] if samples <= _WHOLE_UP_TO else spans)],
        test.may_be_text,
        has_siblings,
    )


def pair_reach(look: Look) -> PairReach:
    search = look.masking.search
    weakest = search.weakest and float(f"{search.weakest:.3g}")
    return PairReach(
        search.traces, search.samples, look.traces.samples, search.complete_up_to, weakest
    )


def masked_leak(value: MaskedValue, look: Look) -> MaskedLeak:
    steps, columns = look.preprocessing, _masked_samples(value, look.traces.samples)
    places = (
        steps.stored_spans(windows(each, margin=0)) for each in zip(*value.shares, strict=True)
    )
    return MaskedLeak(
        value.leakage,
        value.byte,
        list(map(steps.position, value.samples)),
        value.pair and float(f"{value.pair.test.peak:.4g}"),
        value.masks,
        sorted([list(span) for span in spans] for spans in places),
        Keep.of(columns).spans,
        np.searchsorted(columns, value.factors).tolist(),
    )


def _masked_samples(value: MaskedValue, samples: int) -> NDArray[np.int64]:
    """The shares' windows or, if those are too long, the best samples of each share in turn."""
    if samples <= _MASKED_WHOLE_UP_TO:
        return np.arange(samples)
    ranks = np.min([(-test.snr.values).argsort().argsort() for test in value.tests], axis=0)
    inside = np.concatenate([np.arange(*span) for span in windows(value.tests)])
    factors = np.concatenate([np.arange(*span) for span in value.factors])
    return np.union1d(inside[ranks[inside].argsort()[:_MOST_MASKED]], factors)
