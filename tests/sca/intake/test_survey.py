import json
import re
import shlex

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from study.cli.analyze import app
from study.sca.intake import class_sums, snr
from study.sca.intake.survey import survey
from study.sca.simulator import Device, Simulator
from study.sca.unmasked_device import UnmaskedDevice
from tests.builders import random_fields
from tests.captures import BYTE, DRIFTING, capture, group_of


def test_streamed_ratios_equal_an_analysis_of_variance(monkeypatch):
    monkeypatch.setattr(class_sums, "_SAMPLES_PER_PASS", 3)
    monkeypatch.setattr(class_sums, "_VALUES_PER_STEP", 100)
    rng = np.random.default_rng(0)
    labellings = [rng.integers(classes, size=900).astype(np.uint8) * 2 for classes in (3, 40)]
    # Few values, so that clipping changes none.
    traces = 1000 + rng.integers(5, size=(900, 7)) + labellings[0][:, None] * (np.arange(7) == 4)
    for labels, ratio in zip(
        labellings, snr.signal_to_noise(group_of(traces, {}), labellings), strict=True
    ):
        test = stats.f_oneway(*(traces[labels == each] for each in np.unique(labels)))
        np.testing.assert_allclose(
            ratio.values, (test.statistic - 1) * (ratio.levels - 1) / 900, rtol=1e-3, atol=1e-6
        )
        assert ratio.threshold(test.pvalue[0]) == pytest.approx(ratio.values[0], rel=1e-3)


@pytest.mark.parametrize("count", [50, 300, 3000])
@pytest.mark.parametrize("noise", ["spiky", "coarse"])
def test_noise_shows_no_leakage(count, noise):
    alarms = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        traces = (
            rng.standard_t(3, (count, 200))
            if noise == "spiky"
            else rng.normal(size=(count, 200)).round()
        )
        alarms += survey(group_of(traces, random_fields(rng, count))).best is not None
    assert alarms <= 1  # one survey in a hundred may raise one


def test_under_a_fixed_key_plaintext_leakage_neither_wins_nor_passes_for_hw():
    group = Simulator(Device.HARDWARE, 6, 3.0).source(1, 20_000).attack
    plaintext = np.bitwise_count(group.fields["plaintext"][:, 3]) + np.random.default_rng(0).normal(
        0, 0.1, 20_000
    )
    found = survey(group_of(np.column_stack([next(group.blocks()), plaintext]), group.fields))
    assert max(found.tests, key=lambda test: test.peak).may_be_text
    assert (found.best.leakage, found.best.byte) == ("hd", 6)
    assert [(test.leakage, test.byte) for test in found.leaks] == [("hd", 6)]


def test_under_a_fixed_key_ciphertext_leakage_does_not_pass_for_hd():
    rng = np.random.default_rng(0)
    fields = random_fields(rng, 4000)
    traces = np.bitwise_count(fields["ciphertext"]) + rng.normal(0, 0.5, (4000, 16))
    found = survey(group_of(traces, fields))
    assert found.leaks == [] and len(found.doubtful) == 16


def test_an_idle_start_does_not_hide_later_leakage():
    group = Simulator(Device.HARDWARE, 6, 3.0).source(1, 12_000).attack
    traces = next(group.blocks()).astype(float)
    traces[:2500] = traces[:2500] / 100 - 60
    assert survey(group_of(traces, group.fields)).best.byte == 6


def traces_command(*arguments, status=0):
    result = CliRunner().invoke(app, ["traces", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("quirk", ["copies", "fixed text first"])
def test_repeats_raise_no_false_alarm(quirk):
    rng = np.random.default_rng(0)
    arrays = {"traces": rng.normal(size=(4000, 30)), **random_fields(rng, 4000)}
    del arrays["ciphertext"]
    if quirk == "copies":
        arrays = {name: np.repeat(values, 2, axis=0) for name, values in arrays.items()}
    else:
        arrays["plaintext"][:2000], arrays["traces"][:2000] = 9, arrays["traces"][:2000] + 0.5
    np.savez("a.npz", **arrays)
    found = json.loads(traces_command("a.npz", "--json"))
    assert found["best"] is None and "Not measured" in found["notes"][0]


def test_masking_is_not_safety_and_the_window_covers_both_shares(tmp_path):
    CliRunner().invoke(
        app, ["simulate", "m.h5", "--samples=400", "--profiling=3000", "--attack=100", "--byte=4"]
    )
    output = traces_command("m.h5", "--window=50:", "--average=2")
    assert "key byte 4, by two shares of the S-box output" in output and "safe" not in output
    words = shlex.split(output.splitlines()[-1])
    edges = list(map(int, re.split("[:,]", words[words.index("--window") + 1])))
    assert edges == pytest.approx([75, 125, 275, 325], abs=5) and "--byte 4" in output
    assert (tmp_path / "runs/m-snr.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "shape", "leakage"),
    [
        ("fpga_em.npz", (20_000, 500), "hd"),
        ("xmega", (1000, 3000), "hw"),
        ("no_leak", (60_000, 65), None),
        ("chipwhisperer/Tutorial_B5.cwp", (50, 5000), "hw"),
        ("chipwhisperer/jittertime.cwp", (50, 5000), "hw"),
    ],
)
def test_real_traces_leak_where_they_are_known_to(real_data, name, shape, leakage):
    found = json.loads(traces_command(real_data / "traces" / name, "--json"))
    assert (found["traces"], found["samples"]) == shape
    assert (found["best"] and found["best"]["leakage"]) == leakage
    assert ("--window" in found["command"]) == bool(leakage)
    if leakage == "hd":
        assert found["best"]["byte"] == 5 and 208 <= found["best"]["sample"] <= 225


@pytest.mark.parametrize(
    ("name", "shape", "reason"),
    [
        ("90x500xfloat.trs", "90, with 500", "need its plaintext"),
        ("example.trs", "1, with 528", "need its key"),
        ("test.ets", "200, with 33", "has 8 bytes"),
    ],
)
def test_real_files_without_aes_metadata_open_and_say_what_they_lack(
    real_data, name, shape, reason
):
    output = traces_command(real_data / "traces/samples" / name, status=2)
    assert shape in output and reason in output


@pytest.mark.parametrize("kind", [*DRIFTING, "replay", "short_replay", "two_keys"])
def test_drift_and_repeated_texts_hide_no_leak_and_show_none(kind):
    def significant(seed, leak):
        arrays = capture(kind, seed, leak, text=kind not in DRIFTING)
        found = survey(group_of(arrays.pop("traces"), arrays))
        # Under few keys, a text that leaks is rightly among the doubtful.
        return found.leaks + ([] if kind == "two_keys" else found.doubtful)

    assert [test for seed in range(3) for test in significant(seed, 0)] == []
    assert {(test.byte, test.sample) for test in significant(4, 1)} == {(BYTE, 25)}


def test_what_a_counter_keeps_from_being_tested_is_said():
    np.savez("a.npz", **capture("drift_counter", text=False))
    output = traces_command("a.npz")
    assert "as from a counter, were not tested" in output and "No first-order leakage" in output


def test_units_are_averaged_and_lose_their_drift_as_a_plain_loop_would(monkeypatch):
    monkeypatch.setattr(class_sums, "_VALUES_PER_STEP", 21)
    rng = np.random.default_rng(0)
    units, traces = rng.integers(60, size=900), rng.integers(5, size=(900, 3))
    labels = rng.integers(4, size=60).astype(np.uint8)
    means = np.array([traces[units == each].mean(axis=0) for each in range(60)])
    level, steady = means[0], []
    for mean in means:
        steady.append(mean - level)
        level = level + (mean - level) / 16
    test = stats.f_oneway(*(np.array(steady)[labels == each] for each in range(4)))
    (ratio,) = snr.signal_to_noise(group_of(traces, {}), [labels[units]], units)
    np.testing.assert_allclose(ratio.values, (test.statistic - 1) * 3 / 60, rtol=1e-3, atol=1e-6)


def test_the_suggested_window_keeps_every_leak_of_every_byte():
    device = UnmaskedDevice("hw", leaking_bytes=(3, 8), repeats=3, samples=600)
    np.savez("a.npz", **device.capture(600, 1))
    words = shlex.split(json.loads(traces_command("a.npz", "--json"))["command"])
    spans = [map(int, each.split(":")) for each in words[words.index("--window") + 1].split(",")]
    kept = {sample for span in spans for sample in range(*span)}
    assert kept >= {*device.places(3), *device.places(8)} and len(kept) < 200
