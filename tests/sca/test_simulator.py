import hashlib
from dataclasses import asdict, replace

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from study.cli.analyze import app
from study.sca.aes import SBOX, encrypt
from study.sca.imperfections import Imperfections
from study.sca.leakage import AesTarget, Leakage
from study.sca.simulator import Device, Simulator, flat_capture
from study.sca.unmasked_device import ALL_BYTES, Keys, UnmaskedDevice
from study.traces.source import TraceGroup, TraceSource

SILENT = UnmaskedDevice(noise=0, pattern=0)
RAMP = np.arange(1000, 1100, dtype=np.int16)


@pytest.mark.parametrize(
    ("device", "digest"),
    [(Device.MASKED, "c0efda18737dafe9"), (Device.HARDWARE, "e53d30f77c0877ca")],
)
def test_the_released_devices_keep_their_traces_and_their_fingerprint(device, digest):
    simulator = Simulator(device, 5, 0.7, 24, 3)
    groups = simulator.source(4200, 50).groups
    arrays = [array for group in groups for array in (*group.blocks(), *group.fields.values())]
    assert hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16] == digest
    assert list(asdict(simulator)) == ["device", "byte", "noise", "samples", "seed"]


@pytest.mark.parametrize("leakage", [each for each in Leakage if each.is_weight])
@pytest.mark.parametrize("key_bits", [128, 192, 256])
def test_each_byte_leaks_at_its_own_places(leakage, key_bits):
    device = replace(SILENT, leakage=leakage, leaking_bytes=ALL_BYTES, repeats=2, samples=96)
    capture = replace(device, key_bits=key_bits).capture(30)
    assert capture["key"].shape == (30, key_bits // 8)
    assert (encrypt(capture["plaintext"], capture["key"]) == capture["ciphertext"]).all()
    for byte in ALL_BYTES:
        weights = AesTarget(leakage, byte).true_labels(capture)
        assert (capture["traces"][:, device.places(byte)] + 4).T.tolist() == [weights.tolist()] * 2


def test_the_software_device_leaks_the_weight_and_the_bitwise_one_each_bit():
    software, bitwise = (
        flat_capture(Simulator(each, 7, 0, 32).source(50, 5))
        for each in (Device.SOFTWARE, Device.BITWISE)
    )
    values = SBOX[software["plaintext"] ^ software["key"]][:, 7]
    assert ((software["traces"][:, 16] / 31.75).round() + 4 == np.bitwise_count(values)).all()
    assert (np.packbits(bitwise["traces"][:, 2::4] > 0) == values).all()
    assert "masks" not in {*software, *bitwise}


def test_bits_leak_with_their_own_weights():
    capture = replace(SILENT, bit_weights=tuple(2**bit for bit in range(8))).capture(50)
    values = SBOX[capture["plaintext"] ^ capture["key"]][:, 2]
    assert (capture["traces"][:, SILENT.places(2)[0]] + 127.5 == values).all()


def test_without_a_key_leak_there_are_only_the_texts_the_pattern_and_noise():
    device = replace(SILENT, leakage=None, leaking_texts=("ciphertext",))
    capture = device.capture(50)
    places = [device.places(byte, "ciphertext")[0] for byte in ALL_BYTES]
    assert (capture["traces"][:, places] + 4 == np.bitwise_count(capture["ciphertext"])).all()
    assert capture["traces"].any(axis=0).sum() == 3 * 16 and not device.places(2)
    traces = UnmaskedDevice(None).capture(2000)["traces"]
    assert traces.std(axis=0) == pytest.approx(2, rel=0.07)
    assert traces.mean(axis=0).std() == pytest.approx(6, rel=0.2)


@pytest.mark.parametrize(("keys", "count"), [(Keys.ONE, 1), (Keys.TWO, 2), (Keys.FRESH, 31)])
def test_the_attack_traces_share_a_key(keys, count):
    key = UnmaskedDevice(keys=keys).capture(30, 10)["key"]
    assert len(np.unique(key, axis=0)) == count and (key[30:] == key[-1]).all()


def test_a_decryption_swaps_the_texts():
    forwards, backwards = (UnmaskedDevice(decrypts=each).capture(9) for each in (False, True))
    assert (backwards["plaintext"] == forwards["ciphertext"]).all()
    assert (backwards["ciphertext"] == forwards["plaintext"]).all()
    assert (backwards["traces"] == forwards["traces"]).all()


@pytest.mark.parametrize("device", [SILENT, Simulator(Device.MASKED, 2, 0)])
def test_half_of_the_traces_have_the_fixed_text_and_leak_it(device):
    capture = flat_capture(device.source(600, 400, fixed_text=True))
    is_fixed = ~SBOX[capture["plaintext"] ^ capture["key"]].any(axis=1)
    assert (
        450 < is_fixed.sum() < 550 and len(np.unique(capture["plaintext"][is_fixed], axis=0)) == 1
    )
    traces = capture["traces"]
    # With an S-box output of zero, the two shares are equal.
    shows = traces[:, 100] == -4 if device is SILENT else traces[:, 4] == traces[:, 12]
    assert shows[is_fixed].all() and shows[~is_fixed].mean() < 0.4


def ramps(**imperfections):
    """What becomes of 300 profiling and 200 attack traces whose samples tell their places."""
    groups = [TraceGroup.in_memory(np.tile(RAMP, (count, 1)), {}) for count in (300, 200)]
    source = Imperfections(**imperfections).apply(TraceSource("ramps", *groups))
    return flat_capture(source)["traces"]


def test_jitter_moves_whole_traces_and_keeps_their_type():
    traces = ramps(jitter=4)
    lags = (RAMP - traces)[:, 4:-4]
    assert traces.dtype == np.int16 and (lags == lags[:, :1]).all()
    assert set(lags[:, 0]) == set(range(-4, 5))


def test_delays_add_up_along_the_trace():
    lags = (RAMP - ramps(delays=3))[:, [24, 40, 65, 90]]
    assert not lags[:, 0].any()
    assert [set(each) for each in np.diff(lags).T] == [{0, 1, 2, 3}] * 3


def test_where_a_trace_has_moved_away_there_is_the_usual_noise():
    capture = UnmaskedDevice(None).capture(300, 300, Imperfections(position_step=20))
    assert capture["traces"][300:, :20].std() == pytest.approx(2, rel=0.05)


def test_steps_change_the_attack_traces_alone():
    traces = ramps(offset_step=7, gain_step=1.5, position_step=3)
    assert (traces[:300] == RAMP).all() and (traces[300:, 3:] == 1.5 * RAMP[:-3] + 7).all()


def test_offset_gain_and_hum_differ_from_trace_to_trace():
    offsets, gains = ramps(offset_spread=5) - RAMP, np.log(ramps(gain_spread=0.2) / RAMP)
    for values, spread in ((offsets, 5), (gains, 0.2)):
        assert values.std(axis=0) == pytest.approx(spread, rel=0.1)
        assert values.std(axis=1).max() < 1e-3
    spectra = np.fft.rfft(ramps(hum=3, hum_period=20) - RAMP) / 50
    assert abs(spectra[:, 5]) == pytest.approx(3, rel=1e-3) and abs(spectra[:, 5].mean()) < 0.4


@pytest.mark.parametrize("slip", [2, -1])
def test_texts_slip_from_a_row_on(slip):
    device = UnmaskedDevice(keys=Keys.FRESH)
    sound = device.capture(30, 20)
    slipped = device.capture(30, 20, Imperfections(slip=slip, slip_from=10))
    rows = np.arange(12, 49)
    assert (slipped["traces"][:10] == sound["traces"][:10]).all()
    assert (slipped["traces"][rows] == sound["traces"][rows - slip]).all()
    assert all((slipped[name] == sound[name]).all() for name in ("plaintext", "key"))


def test_traces_depend_on_the_seeds_and_not_on_how_they_are_read():
    def group(device_seed=0, seed=0):
        imperfections = Imperfections(2, 2, offset_spread=1, hum=1, seed=seed)
        source = UnmaskedDevice(samples=24, seed=device_seed).source(4200)
        return imperfections.apply(source).profiling

    whole = next(group().blocks())
    pieces = np.concatenate(list(group().read(4000, 4200, 77, slice(5, 9))))
    assert (pieces == whole[4000:, 5:9]).all()
    assert all((next(other.blocks()) != whole).mean() > 0.99 for other in (group(1), group(0, 1)))


def simulate(file, options):
    words = ["simulate", str(file), "--profiling=40", "--attack=20", *options.split()]
    return CliRunner().invoke(app, words)


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ("", Simulator(Device.MASKED, 2, 0.3).source(40, 20)),
        (
            "--device hardware --jitter 2 --delays 1 --offset-step 9 --fixed-text --seed 4",
            Imperfections(2, 1, offset_step=9, seed=4).apply(
                Simulator(Device.HARDWARE, 11, 12, seed=4).source(40, 20, fixed_text=True)
            ),
        ),
        ("--device software", Simulator(Device.SOFTWARE, 2, 1.5, 32).source(40, 20)),
        ("--device bitwise --byte 4", Simulator(Device.BITWISE, 4, 0.5, 32).source(40, 20)),
        ("--device unmasked --leakage none", UnmaskedDevice(None).source(40, 20)),
        (
            "--device unmasked --leakage sbox_hd --all-bytes --key-bits 192 --keys two --noise 0",
            UnmaskedDevice("sbox_hd", ALL_BYTES, noise=0, key_bits=192, keys="two").source(40, 20),
        ),
    ],
)
def test_the_command_writes_the_device_that_it_is_asked_for(options, source, tmp_path):
    assert simulate(tmp_path / "a.h5", options).exit_code == 0
    with h5py.File(tmp_path / "a.h5") as file:
        assert "simulated_by" in file.attrs
        for name, group in zip(("Profiling_traces", "Attack_traces"), source.groups, strict=True):
            assert (file[f"{name}/traces"][:] == next(group.blocks())).all()
            assert (file[f"{name}/metadata"]["key"] == group.fields["key"]).all()


def test_the_labels_of_a_decryption_are_what_leaks(tmp_path):
    simulate(tmp_path / "a.h5", "--device unmasked --decrypt --byte 7 --noise 0")
    with h5py.File(tmp_path / "a.h5") as file:
        leak, labels = file["Attack_traces/traces"][:, 100], file["Attack_traces/labels"][:]
        stored = file["Attack_traces/metadata"][:]
    fields = {"ciphertext": stored["plaintext"], "key": stored["key"]}
    assert (labels == AesTarget(Leakage.LAST_HW, 7).true_labels(fields)).all()
    assert np.corrcoef(leak, labels)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--key-bits 256", "need --device unmasked"),
        ("--device unmasked --key-bits 64", "128, 192 or 256"),
        ("--device unmasked --leakage lasthw", "Did you mean 'last_hw'"),
        ("--device unmasked --all-bytes --samples 40", "at least 48 samples"),
        ("--jitter 16", "too short"),
    ],
)
def test_the_command_refuses_what_cannot_be_simulated(options, message, tmp_path):
    result = simulate(tmp_path / "a.h5", options)
    assert result.exit_code == 2 and message in result.output and not any(tmp_path.iterdir())
