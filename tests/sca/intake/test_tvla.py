"""The t-test: its figures, its groups, its false alarms and its words."""

import io
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from rich.console import Console
from scipy import stats

from study.cli.tvla_view import conclusion, draw_tvla, print_tvla, tvla_document
from study.errors import InputError
from study.sca.aes import encrypt
from study.sca.intake.cleaning import cleaned
from study.sca.intake.tvla import corrected_threshold, tvla
from study.sca.intake.tvla_groups import find_groups, is_interleaved
from study.traces.formats import open_traces
from study.traces.source import TraceGroup, TraceSource
from tests.attack.devices import KEY, save

COUNT = 600
IS_FIXED = np.random.default_rng(0).random(COUNT) < 0.5


def noise(samples=30, count=COUNT):
    return np.random.default_rng(1).normal(size=(count, samples))


def texts(fixed=7, where=IS_FIXED, seed=2):
    drawn = np.random.default_rng(seed).integers(256, size=(len(where), 16), dtype=np.uint8)
    drawn[where] = fixed
    return drawn


def by_field(traces, is_first=IS_FIXED, **fields):
    return tvla(TraceGroup.in_memory(traces, {"group": ~is_first[:, None] + np.uint8(0), **fields}))


def opened(folder, choices=None, **arrays):
    path = save(folder / "capture.npz", {"traces": noise()} | arrays)
    return open_traces(path, choices or {})


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.int8), (0, np.float32), (1e9, np.float64)])
def test_both_orders_agree_with_scipy_across_blocks(monkeypatch, offset, dtype):
    monkeypatch.setattr("study.traces.source.BLOCK_BYTES", 1000)
    monkeypatch.setattr("study.sca.intake.tvla._SAMPLES_PER_PASS", 13)
    is_first = IS_FIXED & (np.arange(COUNT) > 200)
    traces = (offset + 20 * noise() + is_first[:, None] * np.arange(30)).astype(dtype)
    sides = [traces[rows].astype(float) - offset for rows in (is_first, ~is_first)]
    squares = [(each - each.mean(axis=0)) ** 2 for each in sides]
    for test, values in zip(by_field(traces, is_first).tests, (sides, squares), strict=True):
        expected = stats.ttest_ind(*values, equal_var=False).statistic
        np.testing.assert_allclose(test.t, expected, rtol=1e-5, atol=1e-5)


def test_each_order_finds_its_own_leak_and_says_where():
    traces = noise()
    traces[IS_FIXED, 4] += 1
    traces[IS_FIXED, 9] *= 2
    result = by_field(traces)
    assert [test.significant.tolist() for test in result.tests] == [[4], [9]]
    console, axes = Console(file=io.StringIO(), width=400), Figure().subplots()
    print_tvla(console, result, lambda sample: 1000 + sample)
    printed = console.file.getvalue()
    assert "at sample 1,004) and at second order in 1 sample" in printed
    assert "not that a key can be recovered" in printed and "interleaved" not in printed
    document = tvla_document(result, lambda sample: 1000 + sample)
    assert [each["significant"] for each in document["orders"]] == [[1004], [1009]]
    draw_tvla(axes, result, lambda sample: 1000 + sample)
    assert [line.get_xdata()[line.get_ydata().argmax()] for line in axes.lines[:2]] == [1004, 1009]


def test_constant_and_noiseless_samples_give_finite_figures():
    traces = np.column_stack([np.full(COUNT, 0.1), 0.3 * IS_FIXED, noise(1)])
    result = by_field(traces)
    assert [test.significant.tolist() for test in result.tests] == [[1], []]
    json.dumps(tvla_document(result, int), allow_nan=False)
    traces[5, 2] = np.nan
    with pytest.raises(InputError, match="NaN"):
        by_field(traces)


def test_the_conclusion_goes_by_the_corrected_threshold():
    traces = noise(5000)
    error = np.sqrt(sum(traces[rows, 0].var(ddof=1) / rows.sum() for rows in (IS_FIXED, ~IS_FIXED)))
    traces[IS_FIXED, 0] += 4.7 * error + traces[~IS_FIXED, 0].mean() - traces[IS_FIXED, 0].mean()
    long, short = by_field(traces), by_field(traces[:, :10])
    assert short.leaks and not long.leaks and long.tests[0].peak == pytest.approx(4.7)
    assert "customary 4.5" in conclusion(long, int) and "no proof" in conclusion(long, int)


def test_too_few_traces_are_no_pass():
    result = by_field(noise(count=12), np.arange(12) % 2 == 0)
    assert "too few" in conclusion(result, int) and tvla_document(result, int)["leaks"] is None


@pytest.mark.parametrize("traces", [30, 100, 10_000])
def test_the_threshold_is_never_below_students(traces):
    student = stats.t.isf(0.01 / 2 / 200, traces - 2)
    assert student < corrected_threshold(traces, 200) < student * (1 + 10 / traces)


@pytest.mark.parametrize("sizes", [(20, 20), (8, 100)])
@pytest.mark.parametrize("kind", ["gaussian", "coarse", "binary", "skewed"])
def test_noise_seldom_raises_an_alarm(sizes, kind):
    values = np.random.default_rng(3).normal(size=(200, sum(sizes), 25))
    captures = {"gaussian": values, "coarse": (0.4 * values).round(), "skewed": np.exp(values)}
    captures["binary"] = np.sign(values)
    is_first = np.arange(sum(sizes)) < sizes[0]
    assert sum(by_field(traces, is_first).leaks for traces in captures[kind]) <= 4


TWO_TEXTS = np.where(IS_FIXED[:, None], texts(), 9).astype(np.uint8)
RANDOM = texts(where=np.zeros(COUNT, bool), seed=3)


@pytest.mark.parametrize(
    ("fields", "design"),
    [
        ({"plaintext": texts()}, "fixed against random plaintext"),
        ({"ciphertext": texts(), "key": RANDOM}, "fixed against random ciphertext"),
        ({"plaintext": texts(0)}, "fixed (all zero) against random plaintext"),
        ({"plaintext": TWO_TEXTS}, "fixed against fixed plaintext"),
        ({"plaintext": RANDOM, "key": texts()}, "fixed against random key"),
    ],
)
def test_groups_come_from_what_is_fixed(fields, design):
    groups = find_groups(fields)
    assert groups.design == design and groups.is_interleaved
    assert {tuple(groups.first), tuple(groups.second)} == {tuple(IS_FIXED), tuple(~IS_FIXED)}


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"plaintext": RANDOM},
        {"plaintext": RANDOM[:, :1]},
        {"plaintext": RANDOM[:6].repeat(100, axis=0)},
        {"plaintext": texts(where=np.ones(COUNT, bool))},
        {"plaintext": RANDOM, "key": texts(where=np.arange(COUNT) >= 400)},
    ],
)
def test_other_captures_have_no_groups(fields):
    assert tvla(TraceGroup.in_memory(noise(), fields)) is None


def test_groups_that_follow_time_or_ignore_the_texts_are_named():
    time = np.arange(COUNT)
    assert not any(map(is_interleaved, [time // 20 % 2 == 0, IS_FIXED & (time < 400)]))
    result = by_field(noise() + time[:, None] / 300, time < 300, plaintext=texts())
    assert result.leaks and "not interleaved" in conclusion(result, int)
    assert "--field group=none" in conclusion(result, int)
    assert by_field(noise(), plaintext=texts()).groups.passed_over is None


@pytest.mark.parametrize(
    ("arrays", "choices"),
    [
        ({"fixed": IS_FIXED}, {}),
        ({"TVLA_SET_INDEX": np.column_stack([IS_FIXED, 0 * IS_FIXED]).astype(np.uint8)}, {}),
        ({"set": np.arange(COUNT), "groups": np.where(IS_FIXED, 1000.5, -1)[None]}, {}),
        ({"coin": IS_FIXED + 1, "group": ~IS_FIXED}, {"group": "coin"}),
        ({"labels": IS_FIXED + 0}, {"group": "labels"}),
        ({"blob": np.column_stack([RANDOM, IS_FIXED])}, {"group": "blob:16:17"}),
    ],
)
def test_a_group_field_needs_no_text_or_key(tmp_path, arrays, choices):
    group = opened(tmp_path, choices, **arrays).profiling
    assert list(group.fields) == ["group"] and (tvla(group).groups.second == IS_FIXED).all()


def test_an_unsuitable_group_field_is_refused_only_if_it_was_named(tmp_path):
    arrays = {"group": np.arange(COUNT) % 3, "set": np.zeros(5)}
    assert not opened(tmp_path, **arrays).profiling.fields
    with pytest.raises(InputError, match="holds 3 values"):
        opened(tmp_path, {"group": "group"}, **arrays)


def test_a_group_field_leaves_the_fingerprint_as_it_was(tmp_path):
    without = cleaned(opened(tmp_path, plaintext=texts())).fingerprint
    assert cleaned(opened(tmp_path, plaintext=texts(), group=IS_FIXED)).fingerprint == without


KEYS = np.tile(KEY, (COUNT, 1))
LATE, ONE = np.arange(COUNT) >= 300, np.arange(COUNT) == 0


def with_replies(plaintext, key=KEYS):
    return {"plaintext": plaintext, "key": key, "ciphertext": encrypt(plaintext, key)}


@pytest.mark.parametrize(
    ("fields", "left_out"),
    [
        ({"plaintext": texts(0), "key": KEYS}, 0),
        (with_replies(texts(0, LATE)), 0),
        (with_replies(RANDOM, KEYS * ~IS_FIXED[:, None]), 0),
        ({"plaintext": texts(0, LATE), "group": LATE[:, None] + np.uint8(0)}, 0),
        ({"plaintext": texts(0, LATE), "key": KEYS}, 300),
        (with_replies(texts(0, ONE)), 1),
        (with_replies(RANDOM) | {"plaintext": RANDOM * ~IS_FIXED[:, None]}, IS_FIXED.sum()),
        ({"plaintext": RANDOM, "ciphertext": texts(0)}, IS_FIXED.sum()),
        ({"plaintext": RANDOM, "key": KEYS * ~IS_FIXED[:, None]}, IS_FIXED.sum()),
        ({"plaintext": texts(0), "key": texts(0, seed=5)}, IS_FIXED.sum()),
    ],
)
def test_a_fixed_zero_is_kept_and_a_lost_record_is_not(fields, left_out):
    source = TraceSource("capture", TraceGroup.in_memory(noise(), fields))
    assert cleaned(source).source.profiling.count == COUNT - left_out


def test_the_reported_capture_leaks(real_data):
    source = open_traces(real_data / "traces/odd/fixed_against_random.npz", {})
    first, _ = tvla(cleaned(source).source.profiling).tests
    assert first.leaks and first.sample == 20 and first.peak == pytest.approx(77, abs=1)
