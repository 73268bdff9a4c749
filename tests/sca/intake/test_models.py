"""The survey's models of leakage, against plain regressions and devices whose leaks are known."""

import numpy as np
import pytest
from scipy import stats

from study.sca.aes import SBOX
from study.sca.intake import class_sums
from study.sca.intake.leaks import Form, windows
from study.sca.intake.snr import Model, modelled_ratios
from study.sca.intake.survey import survey
from study.sca.leakage import Leakage
from study.sca.unmasked_device import UnmaskedDevice
from tests.builders import random_fields
from tests.captures import group_of

SIGNED = (1, -1) * 4


def surveyed(device, count=2000):
    arrays = device.capture(count, 1)
    return survey(group_of(arrays.pop("traces"), arrays).part(0, count))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_models_ratio_is_that_of_a_plain_regression(monkeypatch, scale):
    monkeypatch.setattr(class_sums, "_SAMPLES_PER_PASS", 2)
    rng = np.random.default_rng(0)
    labels, terms = rng.integers(50, size=700).astype(np.uint8), rng.normal(size=(256, 3))
    # Few values, so that clipping changes none.
    traces = rng.integers(4, size=(700, 5)) + (terms[labels, :1] > 0) * np.arange(5)
    group = group_of((scale * traces).astype(np.float32), {})
    ((ratio,),) = modelled_ratios(group, [labels], [[Model(terms)]], chance=0)
    _, left, *_ = np.linalg.lstsq(np.c_[np.ones(700), terms[labels]], traces, rcond=None)
    f_ratio = (700 * traces.var(axis=0) - left) / 3 / (left / 696)
    np.testing.assert_allclose(ratio.values, (f_ratio - 1) * 3 / 700, rtol=1e-3, atol=1e-6)
    assert ratio.threshold(1e-9) == pytest.approx((stats.f.isf(1e-9, 3, 696) - 1) * 3 / 700, 1e-4)


@pytest.mark.parametrize("weights", [None, SIGNED])
@pytest.mark.parametrize("leakage", [each for each in Leakage if each.is_weight])
def test_each_value_is_found_alone_with_equal_or_free_bit_weights(leakage, weights):
    options = {"bit_weights": weights} if weights else {}
    device = UnmaskedDevice(
        leakage, leaking_bytes=(9,), keys="fresh", samples=24, noise=0.5, **options
    )
    (leak,) = surveyed(device).leaks
    assert (leak.intermediate, leak.byte) == (leakage.intermediate.name, 9)
    assert leak.form is (Form.BITS if weights else Form.LINE) and [leak.sample] == device.places(9)


def test_a_leak_under_a_far_stronger_one_of_the_text_is_found():
    rng = np.random.default_rng(0)
    fields = random_fields(rng, 6000)
    text, key = fields["plaintext"][:, 4], fields["key"][:, 4]
    level = 5.0 * np.bitwise_count(text) + np.bitwise_count(SBOX[text ^ key])
    found = survey(group_of((level + rng.normal(size=6000))[:, None], fields))
    assert [(test.intermediate, test.byte) for test in found.leaks] == [("S-box output", 4)]


def test_the_windows_keep_each_of_ten_equal_leaks():
    device = UnmaskedDevice("hw", leaking_bytes=(3,), repeats=10, samples=900, noise=6)
    found = surveyed(device)
    kept = {each for start, stop in windows(found.about(found.best)) for each in range(start, stop)}
    assert len(device.places(3)) == 10 and kept >= set(device.places(3)) and len(kept) < 300


def test_the_stated_weakest_leak_is_mostly_found_and_a_quarter_of_it_seldom():
    def share_found(factor):
        found = []
        for seed in range(15):
            rng = np.random.default_rng(seed)
            fields, traces = random_fields(rng, 1000), rng.normal(size=(1000, 3))
            del fields["ciphertext"]
            weight = np.bitwise_count(SBOX[fields["plaintext"][:, 0] ^ fields["key"][:, 0]])
            traces[:, 1] += np.sqrt(factor * weakest / 2) * weight
            found.append(bool(survey(group_of(traces, fields), key_bytes=[0]).leaks))
        return np.mean(found)

    rng = np.random.default_rng(0)
    fields = {name: each for name, each in random_fields(rng, 1000).items() if name != "ciphertext"}
    weakest = survey(group_of(rng.normal(size=(1000, 3)), fields), key_bytes=[0]).weakest
    assert share_found(1) >= 0.7 and share_found(0.25) <= 0.35


def test_where_four_bytes_leak_alike_a_fainter_one_is_found_too():
    def found(strong):
        rng = np.random.default_rng(0)
        fields, traces = random_fields(rng, 2000), rng.normal(size=(2000, 6))
        weights = np.bitwise_count(SBOX[fields["plaintext"] ^ fields["key"]]) - 4.0
        traces[:, :strong] += weights[:, :strong]
        # A correlation of exactly 4.3 deviations.
        faint = weights[:, 5] - weights[:, 5].mean()
        traces[:, 5] += (
            faint * (4.3 - traces[:, 5] @ faint / np.linalg.norm(faint)) / np.linalg.norm(faint)
        )
        seen = survey(group_of(traces, fields))
        return len(seen.leaks), [test.byte for test in seen.fainter]

    assert (found(3), found(4)) == ((3, []), (4, [5]))
