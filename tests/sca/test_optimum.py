"""The attacker who knows the simulated device."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

from study.analysis import verdict_table
from study.sca.known_leak import KnownLeak
from study.sca.planning.optimum import optima
from study.sca.planning.plan import make_plan
from study.sca.report.build import build_report
from study.sca.report.yardstick import summary
from study.sca.simulator import Device, Simulator
from study.sca.unmasked_device import UnmaskedDevice
from study.studies import make_request
from tests.commands import analyze
from tests.studies import on_the_masked_device, tiny_study

BYTES = np.arange(256)
SMALL = "--profiling 210 --attack 400"


@pytest.mark.parametrize(("noise", "samples"), [(0.3, 16), (1.0, 40), (0.2, 8)])
def test_the_masked_likelihood_is_the_naive_sum_over_every_mask(noise, samples):
    device = Simulator(Device.MASKED, 2, noise, samples)
    traces = replace(device.source(1, 3).attack, fields={})
    found = KnownLeak.of_simulator(device).log_posteriors(traces)
    gain, places = 127 / (4 + 5 * noise), np.arange(samples)
    first, second = (np.exp(-(((places - samples * at) / 1.6) ** 2) / 2) for at in (0.25, 0.75))
    level = np.bitwise_count(BYTES)[:, None] - 4.0

    def likelihood(trace, value):
        distance = abs(trace - gain * (level * first + level[BYTES ^ value] * second))
        nearer, further = (norm.sf(distance + half, scale=gain * noise) for half in (-0.5, 0.5))
        return (nearer - further).prod(axis=1).mean()

    for trace, own in zip(next(traces.blocks()), found, strict=True):
        by_value = np.array([likelihood(trace, value) for value in BYTES])
        by_weight = np.bincount(np.bitwise_count(BYTES), by_value) / by_value.sum()
        assert own == pytest.approx(np.log(np.maximum(by_weight, np.exp(-60))), abs=1e-3)


@pytest.mark.parametrize("kind", [Device.BITWISE, Device.SOFTWARE])
def test_an_unmasked_likelihood_is_the_naive_product_over_every_sample(kind):
    device = Simulator.usual(kind, 2)
    traces = replace(device.source(1, 5).attack, fields={})
    leak, gain = KnownLeak.of_simulator(device), 127 / (4 + 5 * device.noise)

    def bump(place):
        return np.exp(-(((np.arange(32) - place) / 1.6) ** 2) / 2)

    def likelihood(trace, value):
        mean = (value.bit_count() - 4) * bump(16)
        if kind is Device.BITWISE:
            mean = sum((int(bit) - 0.5) * bump(2 + 4 * at) for at, bit in enumerate(f"{value:08b}"))
        distance, scale = abs(trace - gain * mean), gain * device.noise
        return (norm.sf(distance - 0.5, scale=scale) - norm.sf(distance + 0.5, scale=scale)).prod()

    labels = BYTES if kind is Device.BITWISE else np.bitwise_count(BYTES)
    assert np.exp(leak.log_prior) == pytest.approx(np.bincount(labels) / 256)
    for trace, own in zip(next(traces.blocks()), leak.log_posteriors(traces), strict=True):
        by_label = np.bincount(labels, [likelihood(trace, value) for value in range(256)])
        expected = np.log(np.maximum(by_label / by_label.sum(), np.exp(-60)))
        assert own == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "device",
    [
        Simulator(Device.MASKED, 2, 0.5),
        Simulator(Device.HARDWARE, 11, 2.0),
        Simulator.usual(Device.SOFTWARE, 5),
        Simulator(Device.BITWISE, 5, 1.0),
        UnmaskedDevice("last_id", (3, 9), noise=1.0),
    ],
)
def test_it_is_calibrated_on_the_devices_own_traces(device):
    """Only the true posterior's cross-entropy equals its entropy, and falls with no other β."""
    is_unmasked = isinstance(device, UnmaskedDevice)
    leak = KnownLeak.of_unmasked(device, 9) if is_unmasked else KnownLeak.of_simulator(device)
    traces = device.source(20_000, 1).profiling
    log_probs, labels = leak.log_posteriors(traces), leak.target.true_labels(traces.fields)

    def loss(beta):
        scaled = leak.log_prior + beta * (log_probs - leak.log_prior)
        return (logsumexp(scaled, axis=1) - scaled[np.arange(len(labels)), labels]).mean()

    assert loss(1) == pytest.approx(-(np.exp(log_probs) * log_probs).sum(axis=1).mean(), abs=0.015)
    assert loss(1) < min(loss(0.85), loss(1.15), loss(0) - 0.1)


def optimum_of(tmp_path, data=None, **options):
    usual = {"space": "mlp_hw", "out": tmp_path / "run", "inline": True, "models": 1}
    request = make_request(data=data, **usual | ({"first_look": "off"} if data else {}) | options)
    (own,) = optima(make_plan(request), request).values()
    return own


def simulated(tmp_path, options, name="a.h5"):
    analyze(f"simulate {tmp_path / name} {SMALL} {options}")
    return tmp_path / name


def test_the_masked_device_needs_seven_traces_whatever_the_labels(tmp_path):
    sets = {"sizes": 100, "attack_sets": 2, "attack_traces": 500}
    by_weight, by_value = (optimum_of(tmp_path, space=s, **sets) for s in ("xor_hw", "xor_id"))
    assert by_weight == by_value and not by_weight["sees_more"]
    assert np.mean(by_weight["set_tn"]) == pytest.approx(7, abs=1)
    assert by_weight["val_pi"] == pytest.approx(1.12, abs=0.1)


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("--device masked", {}),
        ("--device software --noise 0.5", {}),
        ("--device bitwise --byte 7", {"space": "cnn_id"}),
        ("--device hardware --noise 0", {"space": "mlp_hd"}),
        ("--device unmasked --noise 1 --all-bytes --key-bits 256 --keys fresh", {"byte": 7}),
    ],
)
def test_a_file_has_one_that_an_offset_does_not_change(tmp_path, device, options):
    plain = optimum_of(tmp_path, simulated(tmp_path, device), **options)
    higher = simulated(tmp_path, f"{device} --offset-step 30.25", "b.h5")
    assert max(plain["set_tn"]) < 15 and plain["val_pi"] > 0.5
    assert optimum_of(tmp_path, higher, **options) == plain | {
        "val_pi": pytest.approx(plain["val_pi"], rel=1e-4)
    }


def test_it_is_of_the_attacked_device_and_reads_no_masks(tmp_path):
    quiet, noisy = simulated(tmp_path, ""), simulated(tmp_path, "--noise 1 --seed 1", "b.h5")
    own = optimum_of(tmp_path, noisy)
    assert own["val_pi"] < optimum_of(tmp_path, quiet)["val_pi"] / 3
    assert optimum_of(tmp_path, quiet, attack_data=noisy) == own
    assert optimum_of(tmp_path, noisy, field="masks=none") == own


def test_a_window_that_cuts_the_leak_is_named(tmp_path):
    file = simulated(tmp_path, "--samples 100")
    whole, cut = (optimum_of(tmp_path, file, window=each) for each in ("15:35,65:85", "0:50"))
    assert not whole["sees_more"] and cut == whole | {"sees_more": True}
    assert optimum_of(tmp_path, file, average=2) == cut


@pytest.mark.parametrize(
    ("device", "options", "reason"),
    [
        ("--jitter 1", {}, "jitter"),
        ("--delays 1", {}, "delays"),
        ("", {"byte": 3}, "does not leak"),
        ("--device hardware --byte 2", {"byte": 2}, "does not leak"),
        ("--device unmasked --leakage none", {}, "does not leak"),
        ("--device unmasked --all-bytes --samples 48", {}, "overlap"),
    ],
)
def test_where_it_is_unknown_there_is_only_the_reason(tmp_path, device, options, reason):
    own = optimum_of(tmp_path, simulated(tmp_path, device), **options)
    assert list(own) == ["unknown"] and reason in own["unknown"]


def test_a_files_description_is_not_taken_on_trust(tmp_path):
    file = simulated(tmp_path, "")
    with h5py.File(file) as opened:
        honest = json.loads(opened.attrs["simulation"])
    changes = ({"noise": 0.31}, {"seed": 1}, {"samples": 10**5}, {"noise": "x"}, {"repeats": 10**9})
    changes += ({"device": "unmasked", "key_bits": 7},)
    for text in (*(json.dumps(honest | each) for each in changes), "{", 5):
        with h5py.File(file, "r+") as opened:
            opened.attrs["simulation"] = text
        assert "describe" in optimum_of(tmp_path, file)["unknown"], text
    with h5py.File(file, "r+") as opened:
        opened.attrs["simulation"] = json.dumps(honest)
        opened["Attack_traces/traces"][200:210, 0] = 100
    assert "not those" in optimum_of(tmp_path, file)["unknown"]


def test_it_shows_that_failed_attacks_fall_short_and_changes_no_verdict(tmp_path, without_figures):
    with on_the_masked_device():
        run, _ = tiny_study(tmp_path, "hw", sizes=100, epochs=1, attack_sets=2, attack_traces=50)
    report = build_report([run.folder])
    text, verdicts = summary(report.findings), verdict_table(run.folder)
    assert list(verdicts["verdict"]) == ["no evidence"]
    assert text.startswith("No attack is shown to recover") and "fall short" in text
    assert report.findings.tables["networks"]["optimum_tn"].between(4, 12).all()
    manifest = run.manifest()
    del manifest["optimum"]
    (run.folder / "study.json").write_text(json.dumps(manifest))
    assert verdict_table(run.folder).equals(verdicts)
    assert "repeat the study's command" in summary(build_report([run.folder]).findings)
