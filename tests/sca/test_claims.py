"""Whole studies of captures on which the texts alone lead to a key."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from study.attack.saved import run_verdicts
from study.cli.analyze import app
from study.sca.aes import SBOX
from study.sca.rows import Kind, method_of
from study.sca.verdict import Finding
from tests.attack.devices import save
from tests.captures import BYTE, PROFILING, capture
from tests.studies import tiny_study


def study(folder, arrays, leakage="id", **options):
    data = save(folder / "capture.npz", arrays)
    run, _ = tiny_study(
        folder, leakage, data=data, **{"sizes": (PROFILING,), "models": 1} | options
    )
    (verdict,) = run_verdicts(run)
    return run, verdict


def attack(run, arrays):
    """The standing and the first value, on the attack traces."""
    new = {name: values[PROFILING:] for name, values in arrays.items()}
    path = save(run.folder.parent / "new.npz", new, ["key"])
    result = CliRunner().invoke(app, ["attack", str(run.folder), f"--data={path}", "--json"])
    (byte,) = json.loads(result.stdout)["secrets"][0]["bytes"]
    return byte["standing"], byte["likeliest"][0]


@pytest.mark.parametrize(
    "kind", ["two_keys", "several_keys", "two_keys_same_texts", "two_keys_more_gain"]
)
def test_under_few_keys_a_model_that_learnt_the_text_claims_nothing(tmp_path, kind):
    arrays = capture(kind, seed=7)
    run, verdict = study(tmp_path, arrays)
    assert verdict.finding is not Finding.NO_EVIDENCE and verdict.label == "unconfirmed"
    assert Kind.of(verdict.witness) is Kind.HELD_OUT
    assert attack(run, arrays)[0] in ("unconfirmed", "no lead")


@pytest.mark.parametrize("kind", ["two_keys", "several_keys", "two_keys_same_texts"])
def test_under_few_keys_a_real_leak_is_recovered_beside_the_text(tmp_path, kind):
    arrays = capture(kind, seed=7, leak=1)
    run, verdict = study(tmp_path, arrays)
    assert verdict.label == "recovered" and verdict.confirmation.tn < 20
    assert attack(run, arrays) == ("clear", arrays["key"][-1, BYTE])


def test_under_few_keys_networks_alone_break_a_masked_device(tmp_path):
    arrays = capture("two_keys", text=False)
    masks = np.random.default_rng(0).integers(256, size=len(arrays["key"]), dtype=np.uint8)
    output = SBOX[arrays["plaintext"][:, BYTE] ^ arrays["key"][:, BYTE]]
    shares = np.bitwise_count(np.stack([masks, masks ^ output], axis=1))
    arrays["traces"] = shares + arrays["traces"][:, :2] / 10
    run, verdict = study(tmp_path, arrays, "hw", epochs=8)
    assert verdict.label == "recovered" and Kind.of(verdict.attack).is_network
    assert attack(run, arrays) == ("clear", arrays["key"][-1, BYTE])


def test_a_model_that_passed_its_control_does_not_give_its_key_for_a_device_without_the_leak(
    tmp_path,
):
    def device(leak):
        arrays = capture("two_keys", seed=2, leak=leak)
        return arrays | {"traces": arrays["traces"][:, [BYTE, 25]]}

    leaking = device(3)
    run, verdict = study(tmp_path, leaking)
    assert attack(run, leaking) == ("clear", leaking["key"][-1, BYTE])
    assert verdict.label == "recovered" and attack(run, device(0))[0] != "clear"


@pytest.mark.parametrize("kind", ["replay", "short_replay"])
@pytest.mark.parametrize(("leak", "label"), [(0, "no evidence"), (1, "recovered")])
def test_a_replayed_list_is_studied_soundly(tmp_path, kind, leak, label):
    assert study(tmp_path, capture(kind, 4, leak), "hw", sizes=None)[1].label == label


@pytest.mark.parametrize("sizes", [None, (PROFILING,)])
def test_a_fixed_text_does_not_spoil_a_real_break(tmp_path, sizes):
    _, verdict = study(tmp_path, capture("fixed_against_random", 4, leak=1), "hw", sizes=sizes)
    assert verdict.label == "recovered" and verdict.confirmation.tn < 20


@pytest.mark.parametrize(("kind", "leakage"), [("sessions", "hw"), ("sessions_new_key", "id")])
def test_a_model_that_tells_the_sessions_apart_claims_nothing(tmp_path, kind, leakage):
    arrays = capture(kind, seed=7)
    arrays["traces"] = arrays["traces"][:, 15:]
    assert study(tmp_path, arrays, leakage, epochs=10)[1].label == "unconfirmed"


@pytest.mark.parametrize("capture_is", ["small", "averaged", "half fixed"])
def test_under_two_keys_few_different_texts_still_confirm_a_strong_leak(tmp_path, capture_is):
    rows = {
        "small": np.arange(0, 4000, 10),
        "averaged": np.arange(0, 4000, 20).repeat(20),
        "half fixed": np.r_[np.arange(3000) * (np.arange(3000) % 2), np.arange(3000, 4000)],
    }[capture_is]
    arrays = {name: each[rows] for name, each in capture("two_keys", leak=2, text=False).items()}
    arrays["traces"] += np.random.default_rng(0).normal(size=arrays["traces"].shape)
    _, verdict = study(tmp_path, arrays, "hw", sizes=(len(rows) * 3 // 4,))
    assert verdict.label == "recovered"


@pytest.mark.parametrize("is_keyed", [False, True])
def test_labels_before_the_s_box_need_a_control_even_under_fresh_keys(tmp_path, is_keyed):
    (tmp_path / "own.py").write_text(
        "import numpy as np\n"
        "def weight(fields, byte, guess):\n"
        "    return np.bitwise_count(fields['plaintext'][:, byte] ^ guess)\n"
    )
    arrays, rng = capture("one_key", text=False), np.random.default_rng(1)
    arrays["key"][:PROFILING] = rng.integers(256, size=(PROFILING, 16))
    arrays["key"][PROFILING:, BYTE] = 0x01
    leaked = arrays["plaintext"][:, BYTE] ^ (arrays["key"][:, BYTE] if is_keyed else 0)
    arrays["traces"] = arrays["traces"][:, :3] + np.bitwise_count(leaked)[:, None]
    _, verdict = study(tmp_path, arrays, "hw", labels=f"{tmp_path}/own.py:weight", models=2)
    assert verdict.label == ("recovered" if is_keyed else "unconfirmed")
    assert bool(verdict.trusted) == is_keyed


def test_under_one_key_the_correlation_attack_confirms_an_id_study(tmp_path):
    _, verdict = study(tmp_path, capture("one_key", 7, leak=1))
    assert (verdict.label, method_of(verdict.attack)) == ("recovered", "correlation")
