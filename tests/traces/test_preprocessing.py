import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from study.errors import InputError
from study.sca.aes import SBOX
from study.traces.options import PreparationOptions
from study.traces.preprocessing import alignment, misalignment
from study.traces.preprocessing.new_traces import NewTraces
from study.traces.preprocessing.pipeline import Preprocessing
from study.traces.preprocessing.sampling import loaded
from study.traces.source import TraceGroup
from tests.captures import capture

TRACES, PROFILING, SAMPLES, LEAKS = 600, 400, 160, (50, 110)
RNG = np.random.default_rng(0)
TEXT = RNG.integers(256, size=(TRACES, 2), dtype=np.uint8)
WEIGHTS = np.bitwise_count(SBOX[TEXT]) - 4.0
PATTERN, NOISE = RNG.normal(0, 4, SAMPLES), RNG.normal(size=(TRACES, SAMPLES))
NOISE[:, LEAKS] += WEIGHTS
CLEAN = PATTERN + NOISE
IS_ATTACK = (np.arange(TRACES) >= PROFILING)[:, None]


def random(low, high, seed=1):
    return np.random.default_rng(seed).uniform(low, high, (TRACES, 1))


def late(traces, delays, start=0):
    """The device idles at `start`, for `delays` samples in each trace."""
    places = np.arange(traces.shape[1]) - np.asarray(delays, int)
    idle = np.random.default_rng(start).normal(size=traces.shape)
    moved = np.take_along_axis(traces, np.broadcast_to(places.clip(0), traces.shape), 1)
    return np.hstack([traces[:, :start], np.where(places < start, idle, moved)[:, start:]])


def hum(amplitude, frequency=0.083):
    return amplitude * np.sin(2 * np.pi * frequency * np.arange(SAMPLES) + random(0, 7, seed=9))


def spoilt(traces, rows, samples=slice(None)):
    result = traces.copy()
    result[rows, samples] = np.random.default_rng(7).normal(0, 200, traces.shape)[rows, samples]
    return result


def share(part):
    return random(0, 1, seed=6)[:, 0] < part


JITTERED = late(CLEAN, random(0, 20))
COMMON = np.random.default_rng(8).normal(0, 40, (TRACES, 1)) * RNG.normal(size=SAMPLES)
FAULTY = {
    "jitter": (JITTERED, ["shift"]),
    "delays": (late(late(CLEAN, random(0, 12), 80), random(0, 12, seed=2), 20), ["warp"]),
    "trigger": (late(CLEAN, 3 * IS_ATTACK), ["shift"]),
    "attack_jitter": (late(CLEAN, random(0, 20) * IS_ATTACK), ["shift"]),
    "offset_step": (CLEAN + 30 * IS_ATTACK, ["level"]),
    "step_midway": (CLEAN + 9 * (np.arange(TRACES) > 150)[:, None], ["level"]),
    "gains": (CLEAN * random(0.5, 1.5) + 5 * random(0, 2, seed=5), ["level"]),
    "hum": (CLEAN + hum(20), ["filter"]),
    "wander": (CLEAN + hum(30, 0.004), ["filter"]),
    "all": (JITTERED + hum(9) + random(-9, 9, seed=3), ["filter", "shift", "level"]),
    "common_mode": (NOISE + COMMON, ["common_mode"]),
    "inverted_attack": (np.where(IS_ATTACK, 50 - CLEAN, CLEAN), ["polarity"]),
    "inverted_midway": (np.where(np.arange(TRACES)[:, None] < 200, CLEAN, -CLEAN), ["polarity"]),
    "inverted_and_jittered": (np.where(IS_ATTACK, -JITTERED, JITTERED), ["polarity", "shift"]),
    "trigger_without_pattern": (
        late(NOISE * np.where(np.isin(range(SAMPLES), LEAKS), 2, 1), 3 * IS_ATTACK),
        ["group_match"],
    ),
}


def groups(traces, profiling=PROFILING):
    whole = TraceGroup.in_memory(traces, {"plaintext": TEXT[: len(traces)]})
    return whole.part(0, profiling), replace(whole.part(profiling, len(traces)), fields={})


def peak_snr(traces, text):
    """Per leak, of the sample that follows it best."""
    weights = np.bitwise_count(SBOX[text])
    squared = np.corrcoef(weights.T, traces.T)[:2, 2:] ** 2
    return (squared / (1 - squared)).max(axis=1)


def judge(group):
    snr = peak_snr(loaded(group), group.fields["plaintext"])
    return float(np.log1p(snr[snr * group.count > 25]).sum())


def fitted(traces, judge=judge, spans=None, average=1, **options):
    cutting = Preprocessing.cutting(spans or (0, traces.shape[1]), average)
    return cutting.fitted(*groups(traces), PreparationOptions.of(**options), judge)


@cache
def repaired(fault):
    return fitted(FAULTY[fault][0])


def repairs(steps):
    cuts = ("window", "surroundings", "windows", "average", "keep")
    return [step.name for step in steps.steps if step.name not in cuts]


def prepared(steps, traces):
    return np.concatenate([loaded(steps.apply(group)) for group in groups(traces)])


@pytest.mark.parametrize("fault", FAULTY)
def test_a_fault_is_mended_by_its_own_steps_and_they_are_replayed(fault):
    traces, expected = FAULTY[fault]
    steps = repaired(fault)
    assert repairs(steps) == expected and not steps.is_plain
    best = peak_snr(CLEAN, TEXT)
    assert (peak_snr(traces, TEXT) < 0.6 * best).all()
    stored = json.dumps(steps.plain())
    replayed = Preprocessing.from_plain(json.loads(stored))
    assert replayed == steps and len(stored) < 2000
    assert (peak_snr(prepared(replayed, traces), TEXT) > 0.8 * best).all()


@pytest.mark.parametrize("fault", ["jitter", "hum", "gains", "all"])
@pytest.mark.parametrize("blind", [None, lambda _: 0.0], ids=["no key", "masked"])
def test_clear_faults_are_mended_where_no_leak_is_seen(fault, blind):
    assert fitted(FAULTY[fault][0], blind) == repaired(fault)


@pytest.mark.parametrize(
    ("is_bad", "decider"),
    [(share(0.03), judge), (share(0.25), None), (share(0.1) & IS_ATTACK[:, 0], judge)],
    ids=["few", "a quarter", "attack only"],
)
def test_garbage_becomes_the_median_trace_and_is_counted(is_bad, decider):
    traces = spoilt(CLEAN, is_bad)
    steps = Preprocessing.from_plain(json.loads(json.dumps(fitted(traces, decider).plain())))
    assert repairs(steps) == ["outliers"]
    assert f"of 600 traces checked, {is_bad.sum()} replaced" in steps.describe()
    after = prepared(steps, traces)
    assert np.allclose(after[~is_bad], CLEAN[~is_bad], atol=1e-4)
    assert abs(after[is_bad] - PATTERN).max() < 0.5


def test_a_burst_costs_a_trace_only_those_samples():
    traces = spoilt(CLEAN, share(0.05), slice(40, 70))
    after = prepared(fitted(traces), traces)
    assert (peak_snr(after, TEXT) > 0.8 * peak_snr(CLEAN, TEXT)).all()
    assert np.allclose(after[:, 80:], CLEAN[:, 80:], atol=1e-4)
    assert fitted(traces, None, filter="off").is_plain


@pytest.mark.parametrize(
    ("traces", "step"),
    [
        (late(CLEAN, 9 * (random(0, 1) < 0.2)), "shift"),
        (CLEAN + 30 * (random(0, 1) < 0.2), "level"),
        (CLEAN * (1 + 2 * IS_ATTACK), "level"),
    ],
    ids=["some late", "some raised", "attack gain"],
)
def test_garbage_is_told_from_other_faults(traces, step):
    assert repairs(fitted(traces, None)) == [step]
    steps = fitted(traces := spoilt(traces, is_bad := share(0.05)), None)
    assert repairs(steps) == ["outliers", step] and steps.steps[1].replaced == is_bad.sum()
    after = prepared(steps, traces)[~is_bad]
    assert (peak_snr(after, TEXT[~is_bad]) > 0.8 * peak_snr(CLEAN, TEXT)).all()


def test_rare_leaks_and_the_few_random_texts_among_fixed_ones_are_no_outliers():
    pulse = np.where(abs(np.arange(SAMPLES) - 80) < 15, 10 * PATTERN[::-1], 0)
    assert fitted(CLEAN + share(0.02)[:, None] * pulse, None).is_plain
    assert fitted(PATTERN + NOISE * np.where(share(0.55), 0.05, 1)[:, None], None).is_plain


def test_a_group_of_another_set_up_is_not_replaced():
    steps = fitted(spoilt(CLEAN, share(0.05)), None)
    other = groups(CLEAN + hum(30))[1]
    assert np.allclose(loaded(steps.apply(other)), loaded(other), atol=1e-4)


def test_common_mode_noise_is_no_reason_to_align():
    assert fitted(NOISE + COMMON, None, filter="off").is_plain


def test_a_group_whose_pattern_shows_only_in_its_mean_is_turned_back():
    faint = PATTERN / 12 + NOISE
    traces = np.where(IS_ATTACK, 5 - faint, faint)
    assert (prepared(fitted(traces), traces) - faint).std() < 0.15


@pytest.mark.parametrize("other", [-PATTERN, PATTERN[::-1]], ids=["inverted", "another"])
def test_attack_traces_are_not_aligned_to_a_pattern_that_they_lack(other):
    steps = fitted(np.where(IS_ATTACK, other + NOISE, CLEAN), level="off")
    assert steps.is_plain


def test_a_step_that_takes_the_leak_away_is_dropped():
    leak_in_the_level = PATTERN + NOISE + 3 * WEIGHTS[:, :1]
    assert repairs(fitted(leak_in_the_level, None)) == ["level"]
    steps = fitted(
        leak_in_the_level, lambda group: peak_snr(loaded(group), group.fields["plaintext"])[0]
    )
    assert steps.is_plain and steps.tried.judged == 2
    assert any("showed no more leakage" in text for text in steps.tried.left_alone)


def test_noise_in_a_wide_band_is_filtered_only_if_that_shows_more():
    spectra = np.fft.rfft(np.random.default_rng(4).normal(0, 20, (TRACES, 4 * SAMPLES)))
    spectra[:, : 3 * SAMPLES // 2] = 0
    traces = CLEAN + np.fft.irfft(spectra)[:, :SAMPLES]
    assert fitted(traces, None).is_plain
    assert (peak_snr(prepared(fitted(traces), traces), TEXT) > 10 * peak_snr(traces, TEXT)).all()


@pytest.mark.parametrize(
    "traces",
    [
        CLEAN,
        NOISE,
        np.rint(CLEAN).astype("i1"),
        np.zeros_like(CLEAN),
        CLEAN[:, 42:58],
        CLEAN[:, :1],
        NOISE * np.where(np.arange(SAMPLES) % 40 < 8, 6, 1),
        PATTERN + NOISE * (1 + IS_ATTACK),
        capture("two_keys", seed=4)["traces"][2600:3200],
    ],
    ids=["clean", "noise", "int8", "flat", "short", "one", "uneven", "noisier_attack", "texts"],
)
def test_tidy_traces_stay_as_they_are_and_cost_no_judging(traces):
    steps = fitted(traces, judge=pytest.fail)
    assert steps.plain() == [{"step": "window", "start": 0, "stop": traces.shape[1]}]
    assert len(steps.tried.left_alone) == 3


def test_short_traces_are_corrected_as_a_group():
    """Their level is the leak, so no trace's own can be taken out."""
    traces = NOISE[:, :16] + WEIGHTS[:, :1]
    stepped = np.where(IS_ATTACK, 2 * traces + 30, traces)
    steps = fitted(stepped)
    assert repairs(steps) == ["group_match"]
    after = prepared(steps, stepped)
    assert np.array_equal(after[:PROFILING], traces[:PROFILING].astype("f4"))
    assert (after - traces)[PROFILING:].std() < 0.2 and abs((after - traces).mean()) < 0.1


@pytest.mark.parametrize("fault", ["delays", "all", "trigger_without_pattern"])
def test_any_rows_and_columns_are_those_of_the_whole(fault):
    attack = groups(FAULTY[fault][0])[1]
    group = repaired(fault).narrowed([(5, 9), (40, 70)]).apply(attack)
    whole, rows = loaded(group), np.array([150, 3, 77])
    assert np.array_equal(whole[:, 4:], loaded(repaired(fault).apply(attack))[:, 40:70])
    some = np.concatenate(list(group.taken(rows).blocks(slice(2, 7))))
    assert np.allclose(some, whole[rows, 2:7], atol=1e-5)


def test_narrow_windows_are_aligned_by_their_surroundings_which_may_hold_nan():
    traces = JITTERED.copy()
    traces[:, 150:], traces[::7, 30] = np.nan, np.inf
    steps = fitted(traces, spans=[(58, 63), (118, 122)], average=2)
    assert (steps.windows, steps.window) == (((58, 63), (118, 122)), (58, 122))
    assert [steps.position(sample) for sample in range(4)] == [58, 60, 118, 120]
    assert (peak_snr(prepared(steps, traces), TEXT) > 0.8).all()
    assert prepared(steps, traces[:, 58:122]).shape == (TRACES, 4)


def test_moved_samples_keep_their_values_and_type():
    traces = np.rint(JITTERED).astype(">i2")
    steps = fitted(traces, None)
    after, (step,) = prepared(steps, traces), steps.steps[1:]
    assert after.dtype == np.int16
    delays = random(0, 20).astype(int)
    places = np.arange(20, 130) + delays - int(np.median(delays))
    assert np.array_equal(after[:, 20:130], np.take_along_axis(traces, places, 1))
    assert step.high - step.low == 19


def test_long_traces_store_and_match_only_a_stretch(monkeypatch):
    monkeypatch.setattr(misalignment, "LONGEST_REFERENCE", 64)
    steps = fitted(JITTERED, None)
    assert len(steps.steps[1].pattern) == 64 < alignment.LONGEST_REFERENCE
    assert (peak_snr(prepared(steps, JITTERED), TEXT) > 1.5).all()


def test_options_turn_each_step_off_or_force_it():
    traces = FAULTY["all"][0]
    assert fitted(traces, align="off", level="off", filter="off").is_plain
    assert repairs(fitted(traces, level="off")) == ["filter", "shift"]
    assert "filter" not in repairs(fitted(traces, filter="off"))
    assert fitted(JITTERED, None, align="off").is_plain
    assert fitted(FAULTY["trigger"][0], align="off").is_plain
    assert fitted(FAULTY["offset_step"][0], level="off").is_plain
    forced = fitted(CLEAN[:, :16], pytest.fail, align="warp", level="on", filter="0.01:0.4")
    assert repairs(forced) == ["filter", "warp", "level"]
    assert np.isfinite(prepared(forced, CLEAN[:, :16])).all()


def test_a_band_keeps_what_lies_in_it():
    slow, kept, fast = (np.cos(2 * np.pi * f * (np.arange(200) + 0.5)) for f in (0.02, 0.2, 0.4))
    traces = np.tile(5 + slow + kept + fast, (TRACES, 1))
    assert np.allclose(prepared(fitted(traces, filter="0.1:0.3"), traces), kept, atol=0.01)
    with pytest.raises(InputError, match="keeps nothing"):
        fitted(traces, filter="0.1001:0.1002")


@pytest.mark.parametrize(
    "options", [{"filter": "0.3:0.1"}, {"filter": "1e6:"}, {"filter": "on"}, {"window": "1:5,9:7"}]
)
def test_senseless_options_are_refused(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        PreparationOptions.of(**options)


def test_no_average_joins_two_windows():
    steps = Preprocessing.cutting([(10, 15), (0, 3), (12, 16)], average=2)
    traces = TraceGroup.in_memory(np.arange(20.0)[None], {})
    assert loaded(steps.apply(traces)).tolist() == [[0.5, 10.5, 12.5, 14.5]]
    assert loaded(steps.narrowed((1, 3)).apply(traces)).tolist() == [[10.5, 12.5]]
    assert steps.narrowed((0, 4)) is steps


def test_a_large_capture_is_only_sampled():
    rows_read = []

    def read(first, end, rows, samples):
        rows_read.extend(range(first, end))
        yield CLEAN[np.arange(first, end) % TRACES, samples]

    huge = TraceGroup(10**6, SAMPLES, CLEAN.dtype, {}, read)
    assert (
        Preprocessing.cutting((0, SAMPLES)).fitted(huge, None, PreparationOptions(), None).is_plain
    )
    assert len(rows_read) < 1000 and max(rows_read) == huge.count - 1


@pytest.mark.parametrize(
    ("traces", "notes"),
    [(JITTERED, 1), (late(CLEAN, 7), 1), (CLEAN, 0), (CLEAN + 9, 0), (NOISE, 0)],
    ids=["jittered", "late", "in step", "offset", "another device"],
)
def test_new_traces_are_brought_in_step_with_a_model_of_few_samples(traces, notes):
    steps, seen = Preprocessing.cutting((46, 54)), CLEAN[:PROFILING, 46:54]
    new = NewTraces(groups(traces)[1])
    inputs = loaded(steps.apply(new.in_step(steps, seen.mean(axis=0), 1 / seen.std(axis=0))))
    assert len(new.notes) == notes
    assert np.array_equal(inputs, (CLEAN if notes else traces)[PROFILING:, 46:54])


def test_a_model_that_cannot_place_new_traces_follows_one_that_could():
    traces = CLEAN.copy()
    traces[:, 120:128] = CLEAN[:, 100:108]

    def inputs(new, start):
        steps, seen = Preprocessing.cutting((start, start + 8)), traces[:, start : start + 8]
        return loaded(steps.apply(new.in_step(steps, seen.mean(axis=0), 1 / seen.std(axis=0))))

    new, expected = NewTraces(groups(late(traces, 5))[1]), traces[PROFILING:, 100:108]
    assert not np.array_equal(inputs(new, 100), expected)
    inputs(new, 46)
    assert np.array_equal(inputs(new, 100), expected)


def test_new_traces_are_cleared_of_garbage_that_the_study_did_not_have():
    steps, seen = Preprocessing.cutting((46, 54)), CLEAN[:PROFILING, 46:54]
    new = NewTraces(groups(spoilt(late(CLEAN, 4), share(0.1)))[1])
    inputs = loaded(steps.apply(new.in_step(steps, seen.mean(axis=0), 1 / seen.std(axis=0))))
    is_bad = share(0.1)[PROFILING:]
    assert f"{is_bad.sum()} replaced" in new.notes[0]
    assert np.allclose(inputs[~is_bad], CLEAN[PROFILING:, 46:54][~is_bad], atol=1e-4)
    assert abs(inputs[is_bad] - PATTERN[46:54]).max() < 0.5


def test_a_model_of_jittered_traces_gets_new_ones_as_they_are():
    steps, seen = Preprocessing.cutting((46, 54)), JITTERED[:PROFILING, 46:54]
    new = NewTraces(groups(JITTERED)[1])
    assert new.in_step(steps, seen.mean(axis=0), 1 / seen.std(axis=0)) is new.stored
    assert not new.notes
