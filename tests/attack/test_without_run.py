"""`analyze.py attack` with no run."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from examples import des
from study.attack import regression, search, whole_secret, without_run
from study.attack.longer_keys import next_texts
from study.attack.one_byte import ByteGuess
from study.attack.regression import GuessedLabels, best_samples
from study.cli.analyze import app
from study.sca.aes import SBOX, SHIFT_ROWS, master_key, mix_columns, round_keys
from study.sca.custom_target import CustomTarget
from study.sca.imperfections import Imperfections
from study.sca.leakage import MASTER_KEY, AesTarget, Leakage
from study.sca.unmasked_device import ALL_BYTES, UnmaskedDevice
from tests.attack.devices import save
from tests.captures import group_of


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    for module in (without_run, whole_secret):
        monkeypatch.setattr(module, "SEARCHED_KEYS", 512)


def device(count=300, leakage=Leakage.HW, **options):
    options = {"leaking_bytes": ALL_BYTES, "samples": 48, "noise": 1.0, "pattern": 0} | options
    return UnmaskedDevice(leakage, **options).capture(count)


def invoke(path, *options, status=0):
    result = CliRunner().invoke(app, ["attack", "--data", str(path), *options])
    assert result.exit_code == status, result.output
    return result.output


def attack(folder, arrays, *options, without=("key",)):
    path = save(folder / "new.npz", arrays, without)
    (secret,) = json.loads(invoke(path, "--json", *options))["secrets"]
    return secret


def key_of(arrays):
    return arrays["key"][0].tobytes().hex()


def standings(secret):
    return [each["standing"] for each in secret["bytes"]]


@pytest.mark.parametrize("has_free_weights", [False, True])
@pytest.mark.parametrize("leakage", [Leakage.ID, Leakage.HD_ID])
def test_streamed_sums_give_least_squares(monkeypatch, leakage, has_free_weights):
    monkeypatch.setattr(regression, "_SUMMED_VALUES", 512)
    monkeypatch.setattr(regression, "OVERDISPERSED_FROM", np.inf)
    monkeypatch.setattr("study.traces.source.BLOCK_BYTES", 400)
    fields, target = device(400, leakage, leaking_bytes=(5,), samples=5), AesTarget(leakage, 5)
    traces = fields.pop("traces")
    labels = [GuessedLabels.of(target, fields)]
    (peaks,) = best_samples(group_of(traces, {}), labels, has_free_weights)
    for guess in (0, 77, target.key_bytes(fields)[0]):
        bits = np.unpackbits(target.labels(fields, np.uint8(guess))[:, None], axis=1)
        terms = np.c_[np.ones(400), bits if has_free_weights else bits.sum(axis=1)]
        left, count = np.linalg.lstsq(terms, traces)[1] / 400 / traces.var(0), terms.shape[1] - 1
        square = max(-(399 - count) * np.log(left.min()), count)
        expected = (square - count - count * np.log(square / count)) / 2
        assert peaks.evidence[guess] == pytest.approx(expected, rel=0.01, abs=0.01)
        assert peaks.samples[guess] == left.argmin()


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"leakage": Leakage.SBOX_HD}, "S-box distance, equal weights"),
        ({"leakage": Leakage.HD}, "last round distance, equal weights"),
        ({"leakage": Leakage.LAST_HW, "decrypts": True}, "last round input, equal weights"),
        ({"bit_weights": (1, -1) * 4}, "S-box output, free bit weights"),
        ({"leaking_texts": ("plaintext",), "samples": 96}, "S-box output, equal weights"),
    ],
)
def test_the_key_is_found_whatever_leaks(tmp_path, options, method):
    arrays = device(**options)
    found = attack(tmp_path, arrays)
    assert (found["proof"], found["key"], found["key_bits"]) == ("verified", key_of(arrays), 128)
    assert found["decrypts"] == options.get("decrypts", False)
    assert {each["method"] for each in found["bytes"]} == {method}


def test_one_text_gives_an_unverified_key_and_a_pair_proves_it_either_way_round(tmp_path):
    arrays, without = device(), ("key", "ciphertext")
    found = attack(tmp_path, arrays, without=without)
    assert (found["proof"], found["key"]) == ("unverified", None)
    assert found["value"] == found["key_if_aes128"] == key_of(arrays)
    assert "AES-192 or AES-256" in found["conclusion"]
    texts = [arrays[name][0].tobytes().hex() for name in ("plaintext", "ciphertext")]
    for first, second in (texts, texts[::-1]):
        pair = f"--plaintext={first}", f"--ciphertext={second}"
        assert attack(tmp_path, arrays, *pair, without=without)["proof"] == "verified"


@pytest.mark.parametrize(("leakage", "text"), [("last_hw", "plaintext"), ("hw", "ciphertext")])
def test_a_key_of_unknown_length_is_only_conditional(tmp_path, leakage, text):
    leakage = Leakage[leakage.upper()]
    arrays = device(leakage=leakage, key_bits=256)
    found = attack(tmp_path, arrays, without=("key", text))
    assert found["value"] == leakage.intermediate.secret.of(arrays["key"])[0, :16].tobytes().hex()
    assert found["key"] is None and "Key: " not in found["conclusion"]
    assert "if this is aes-128" in found["conclusion"].lower()


def test_streamed_traces_with_a_glitch_in_windows_give_the_stored_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_KEPT_VALUES", 0)
    arrays = device()
    arrays["traces"][3] *= 1e4
    found = attack(tmp_path, arrays, "--window=5:20,21:45", "--align=off")
    places = [UnmaskedDevice(leaking_bytes=ALL_BYTES, samples=48).places(b)[0] for b in ALL_BYTES]
    assert found["key"] == key_of(arrays)
    assert [each["sample"] for each in found["bytes"]] == places


def test_shifted_traces_are_aligned_and_that_is_said(tmp_path):
    shifted = UnmaskedDevice(leaking_bytes=ALL_BYTES, noise=1.0)
    arrays = shifted.capture(150, imperfections=Imperfections(jitter=12))
    output = invoke(save(tmp_path / "new.npz", arrays, ["key"]))
    assert "aligned" in output and f"Key: {key_of(arrays)}\nVerified" in output


def test_texts_alone_give_no_claim_and_a_stored_key_is_never_used(tmp_path):
    arrays = device(1500, None, leaking_texts=("plaintext", "ciphertext"), samples=96, noise=0.01)
    output = invoke(save(tmp_path / "new.npz", arrays))
    assert output.count("no lead") == 16 and key_of(arrays) not in output
    for words in ("no value is claimed", "does not show that the device is safe", "free bit"):
        assert words in output


@pytest.mark.parametrize(
    ("count", "weights"), [(600, (1,) * 8), (600, (1, -1) * 4), (60, (2,) * 8)]
)
def test_a_text_that_leaks_on_the_same_sample_hides_nothing(tmp_path, count, weights):
    arrays = device(count)
    bits = np.unpackbits(SBOX[arrays["plaintext"] ^ arrays["key"]][..., None], axis=2)
    leaked = bits @ np.array(weights) + 8.0 * np.bitwise_count(arrays["plaintext"])
    arrays["traces"] = leaked + np.random.default_rng(0).normal(size=leaked.shape)
    found = attack(tmp_path, arrays)
    assert (found["proof"], found["key"]) == ("verified", key_of(arrays))
    assert count < 100 or standings(found) == ["clear"] * 16


def test_one_leaking_byte_is_claimed_alone(tmp_path):
    arrays = device(leaking_bytes=(6,), bit_weights=(0,) * 7 + (4,), samples=8)
    found = attack(tmp_path, arrays, without=("key", "ciphertext"))
    assert standings(found) == ["no lead"] * 6 + ["clear"] + ["no lead"] * 9
    assert found["bytes"][6]["likeliest"][0] == arrays["key"][0, 6] and found["value"] is None


def test_text_bytes_that_move_together_confirm_nothing(tmp_path):
    arrays = device(leaking_bytes=(6,), samples=8)
    arrays["plaintext"][:, 7] = arrays["plaintext"][:, 6] ^ 1
    found = attack(tmp_path, arrays, without=("key", "ciphertext"))
    assert standings(found)[6:8] == ["unconfirmed"] * 2 and "clear" not in standings(found)


def test_a_neighbouring_value_that_leaks_too_is_a_rival():
    totals = np.r_[900.0, 600, np.zeros(254)]
    assert ByteGuess(totals, 15, 4096, True, 256).status == "clear"
    assert ByteGuess(totals, 15, 4096, True, 256, rival_lead=14).status == "too close"


@pytest.mark.parametrize("length", [16, 24, 32])
def test_the_key_schedule_runs_backwards(length):
    keys = np.random.default_rng(0).integers(256, size=(3, length), dtype=np.uint8)
    assert (master_key(np.hstack(round_keys(keys))[:, -length:]) == keys).all()


@pytest.mark.parametrize(("leakage", "bits"), [(Leakage.HW, 192), (Leakage.LAST_HW, 256)])
def test_a_longer_key_falls_with_the_next_round(tmp_path, leakage, bits):
    arrays, secret = device(leakage=leakage, key_bits=bits), leakage.intermediate.secret
    round_key = secret.of(arrays["key"])[0, :16]
    found = attack(tmp_path, arrays)
    assert (found["proof"], found["key"]) == ("incomplete", None)
    assert found["value"] == round_key.tobytes().hex() and "longer key" in found["conclusion"]

    keys, (inner,) = round_keys(arrays["key"][0]), next_texts(secret, arrays, round_key).values()
    if secret is MASTER_KEY:
        state = SBOX[inner ^ keys[1]]
    else:
        state = state_before_last_two_rounds(arrays["plaintext"], keys)
    arrays["traces"] = np.hstack([arrays["traces"], np.bitwise_count(state).astype("f4")])
    found = attack(tmp_path, arrays)
    assert (found["proof"], found["key"], found["key_bits"]) == ("verified", key_of(arrays), bits)


def state_before_last_two_rounds(plaintext, keys):
    state = plaintext ^ keys[0]
    for key in keys[1:-2]:
        state = mix_columns(SBOX[state][:, SHIFT_ROWS]) ^ key
    return state


def test_own_labels_find_a_des_round_key(tmp_path):
    rng = np.random.default_rng(0)
    fields = {"plaintext": rng.integers(256, size=(2000, 8), dtype=np.uint8)}
    fields["key"] = np.tile(rng.integers(256, size=8, dtype=np.uint8), (2000, 1))
    parts = [des.subkey(fields, box) for box in range(8)]
    traces = np.stack([des.sbox_weight(fields, *each) for each in enumerate(parts)], axis=1)
    arrays = {"traces": traces + rng.normal(size=traces.shape), **fields}
    found = attack(tmp_path, arrays, f"--labels={des.__file__}:sbox_weight")
    assert [each["likeliest"][0] for each in found["bytes"]] == [each[0] for each in parts]
    assert standings(found) == ["clear"] * 8 and found["key"] is None
    assert found["value"] == bytes(each[0] for each in parts).hex()


def test_des_texts_alone_give_no_claim_however_clean(tmp_path):
    plaintext = np.random.default_rng(0).integers(256, size=(2000, 8), dtype=np.uint8)
    inputs = np.stack([des._six_bits(plaintext, bits) for bits in des._TEXT_BITS], axis=1)
    weights, steps = np.bitwise_count(inputs), np.bitwise_count((inputs ^ inputs >> 1) & 31)
    traces = np.hstack([weights, (weights - 3.0) ** 2, steps, inputs == 0])
    arrays = {"traces": traces, "plaintext": plaintext}
    found = attack(tmp_path, arrays, f"--labels={des.__file__}:sbox_weight", without=())
    assert standings(found) == ["no lead"] * 8


def test_guesses_beyond_256_do_not_wrap():
    rng = np.random.default_rng(0)
    table, fields = rng.integers(16, size=512), {"plaintext": rng.integers(256, size=(300, 2))}

    def labels(fields, byte, guess):
        return table[fields["plaintext"] @ [256, 1] % 512 ^ guess]

    labels.guesses, labels.key_parts = 512, 1
    fields["plaintext"] = fields["plaintext"].astype(np.uint8)
    guessed = GuessedLabels.of(CustomTarget(labels, 0, 16, ("plaintext", 1)), fields)
    traces = (labels(fields, 0, 400) + rng.normal(size=300)).astype(np.float32)[:, None]
    (peaks,) = best_samples(group_of(traces, {}), [guessed], False)
    assert peaks.evidence.argmax() == 400


@pytest.mark.parametrize(
    ("without", "options", "message"),
    [
        (("plaintext", "ciphertext"), (), "needs a plaintext or a ciphertext"),
        ((), ("--network=own.py:build",), "needs a run"),
        ((), ("some_run", "--align=off"), "leave out --align"),
    ],
)
def test_unfit_requests_are_refused(tmp_path, without, options, message):
    assert message in invoke(save(tmp_path / "new.npz", device(20), without), *options, status=2)


@pytest.mark.parametrize(
    "name",
    ["chipwhisperer/Tutorial_B5.cwp", "chipwhisperer/jittertime.cwp", "last_round_weight.npz"],
)
def test_real_keys(real_data, name):
    assert "Key: 2b7e151628aed2a6abf7158809cf4f3c\nVerified" in invoke(real_data / "traces" / name)
