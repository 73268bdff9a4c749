"""Whole studies under default settings, of devices that leak where the space does not look."""

import json
import shutil

import numpy as np
import pytest

import study
from study.analysis import verdict_table
from study.attack import load_model
from study.errors import InputError
from study.sca.aes import SBOX
from study.sca.first_look import FirstLook
from study.sca.imperfections import Imperfections
from study.sca.intake import looking
from study.sca.leakage import AesTarget, Leakage
from study.sca.planning.plan import make_plan
from study.sca.report.advice import next_steps
from study.sca.report.build import build_report
from study.sca.rows import ATTACKS
from study.sca.unmasked_device import UnmaskedDevice
from study.studies import make_request
from tests.attack.devices import save
from tests.captures import PROFILING, capture
from tests.commands import analyze, run_study, verdicts
from tests.scripts import ROOT
from tests.studies import tiny_study

BEST = 14
"""About the traces that the best attacker needs at the noise of `device`."""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.chdir(tmp_path)


def device(leakage="hw", imperfections=None, **options):
    options = {"leaking_bytes": (9,), "samples": 100, "noise": 1.5} | options
    return UnmaskedDevice(leakage, **options).capture(1500, 500, imperfections or Imperfections())


def studied(folder, arrays, leakage="hw", **options):
    """The run, and its leading verdict."""
    options = {"first_look": "on", "models": 1, "epochs": 1, "sizes": 1500} | options
    run, _ = tiny_study(folder, leakage, data=save(folder / "capture.npz", arrays), **options)
    return run, verdict_table(run.folder).iloc[0]


def planned(arrays, **options):
    return make_plan(make_request(data=save("capture.npz", arrays), out="run", **options))


@pytest.mark.parametrize(
    ("leakage", "options", "target"),
    [
        ("hw", {"bit_weights": (1, -1) * 4}, "key byte 9"),
        ("input_hw", {"keys": "fresh"}, "key byte 9"),
        ("sbox_hd", {"key_bits": 192}, "key byte 9"),
        ("hd", {"bit_weights": (1, -1) * 4, "keys": "two"}, "last round key byte 9"),
        ("last_hw", {"key_bits": 256, "decrypts": True}, "last round key byte 9"),
    ],
)
def test_the_leak_leads_the_verdicts_wherever_it_is(tmp_path, leakage, options, target):
    run, leading = studied(tmp_path, device(leakage, **options))
    assert (leading["target"], leading["verdict"]) == (target, "recovered")
    assert BEST / 2 < leading["tn"] < 2 * BEST
    if bits := options.get("key_bits"):
        assert f"The key has {bits} bits" in leading["explanation"]
    assert run.manifest()["data"]["decrypts"] == ("decrypts" in options)


@pytest.mark.parametrize(
    "imperfections",
    [
        Imperfections(jitter=8, offset_step=30),
        Imperfections(delays=4, gain_step=1.5),
        Imperfections(slip=1, slip_from=700, jitter=4),
    ],
)
def test_an_imperfect_capture_falls_and_attack_replays_its_steps(tmp_path, imperfections):
    arrays = device(imperfections=imperfections)
    run, leading = studied(tmp_path, arrays, sizes=1400)
    assert leading["verdict"] == "recovered" and leading["tn"] < 2 * BEST
    new = save("new.npz", {name: each[:600] for name, each in arrays.items()}, ["key"])
    (byte,) = json.loads(analyze(f"attack {run.folder} --data {new} --json"))["secrets"][0]["bytes"]
    assert (byte["standing"], byte["likeliest"][0]) == ("clear", arrays["key"][0, 9])


def test_a_run_goes_on_with_what_its_first_look_decided(tmp_path, monkeypatch):
    arrays = device("hd", Imperfections(slip=1, jitter=4))
    run, _ = studied(tmp_path, arrays, sizes=1400)
    before, rows = run.manifest(), run.rows(ATTACKS)
    assert "The texts have slipped: from row 0 on" in before["data"]["notes"][0]
    monkeypatch.setattr(looking, "survey", None)
    lost = next(key for key in rows if key.variant == "template" and key.space == "look~hd")
    run.weights_path(lost).unlink()
    studied(tmp_path, arrays, sizes=1400)
    assert run.manifest() == before and run.rows(ATTACKS).keys() == rows.keys() and run.model(lost)
    with pytest.raises(InputError, match="--align is auto in this run, and is now off"):
        studied(tmp_path, arrays, sizes=1400, align="off")


def test_the_papers_networks_get_raw_traces_and_the_verdict_aligned_ones(tmp_path):
    run, leading = studied(
        tmp_path, device(imperfections=Imperfections(jitter=10)), protocol="paper"
    )
    assert [step["step"] for step in run.manifest()["data"]["preprocessing"]] == ["window"]
    assert not FirstLook.stored_in(run.manifest()).preprocessing.is_plain
    assert (leading["verdict"], leading["space"]) == ("recovered", "look~hw") and leading[
        "tn"
    ] < 2 * BEST


def test_aligned_traces_are_not_altered_and_networks_take_the_byte_that_leaks_most():
    arrays = device(leaking_bytes=(4, 9))
    arrays["traces"][:, 3] += 3 * AesTarget(Leakage.HW, 4).true_labels(arrays)
    plan = planned(arrays, space="cnn_id,mlp_hd")
    assert plan.data.preprocessing.plain() == [{"step": "window", "start": 0, "stop": 100}]
    assert [each.target.byte for each in plan.experiments] == [4, 11]
    assert planned(arrays, space="cnn_id", byte=7).experiments[0].target.byte == 7


def test_without_a_space_the_study_follows_the_leak_and_the_report_leads_with_it():
    save("capture.npz", device("last_hw", leaking_bytes=(3, 9, 12)))
    options = "--data capture.npz --models 1 --epochs 1 --sizes 1500 --remedies none --byte 0"
    assert verdicts(run_study(options)) == ["recovered", "no evidence"]
    assert "none left to do" in run_study(options)
    results = study.open("runs/capture-byte0")
    assert set(results.trials["space"]) == {"mlp_last_hw"}
    table = results.verdicts.set_index("byte")
    assert table["verdict"].to_dict() == {0: "no evidence"} | dict.fromkeys((3, 9, 12), "recovered")
    assert table["studied"].tolist() == [False, True, False, False]
    page = (results.folder / "report/index.html").read_text()
    assert page.index(f"key byte {table.index[0]}: recovered") < page.index("byte 0: no evidence")
    assert "4 bytes of the last round key" in page and "The device does leak" in page


def test_a_capture_too_small_to_split_falls_to_the_correlation_attack(tmp_path):
    arrays = UnmaskedDevice("hw", leaking_bytes=(9,), samples=30, noise=0.9).capture(60, 1)
    _, leading = studied(tmp_path, arrays, sizes=55)
    assert (leading["target"], leading["verdict"]) == ("key byte 9", "recovered")
    assert leading["method"] == "cpa" and 5 < leading["tn"] < 40


def test_a_file_without_ciphertexts_still_shows_a_leak_of_the_last_round():
    arrays = device("hd", samples=20)
    del arrays["ciphertext"]
    plan = planned(arrays)
    assert plan.experiments[0].name == ("mlp_hd", 9)
    assert [note.text[:26] for note in plan.data.notes] == [
        "The key cannot be verified",
        "The file has no ciphertext",
    ]


@pytest.mark.parametrize("keys", ["one", "fresh"])
def test_a_text_that_leaks_on_top_of_the_key_is_subtracted(tmp_path, keys):
    arrays = device(keys=keys, samples=20)
    (place,) = UnmaskedDevice("hw", leaking_bytes=(9,), samples=20).places(9)
    text = np.bitwise_count(arrays["plaintext"][:, [9]])
    arrays["traces"][:, place - 1 : place + 2] += text * [6, 12, 6]
    run, leading = studied(tmp_path, arrays)
    assert leading["verdict"] == "recovered" and leading["tn"] < 2 * BEST
    assert [step["step"] for step in run.manifest()["data"]["preprocessing"]] == ["window"]
    new = save("new.npz", {name: each[1500:] for name, each in arrays.items()}, ["key"])
    (byte,) = json.loads(analyze(f"attack {run.folder} --data {new} --json"))["secrets"][0]["bytes"]
    assert (byte["standing"], byte["likeliest"][0]) == ("clear", arrays["key"][-1, 9])
    model = load_model(run.folder)
    guessed = model.predict(arrays["traces"], plaintext=arrays["plaintext"]).argmax(axis=1)
    assert np.corrcoef(guessed, AesTarget(Leakage.HW, 9).true_labels(arrays))[0, 1] > 0.5
    with pytest.raises(InputError, match="subtracts what the plaintext leaks"):
        model.predict(arrays["traces"])


def test_one_key_cannot_confirm_a_leak_of_the_s_boxs_input(tmp_path):
    _, leading = studied(tmp_path, device("input_hw"))
    assert (leading["target"], leading["verdict"]) == ("key byte 9", "unconfirmed")


@pytest.mark.parametrize("kind", ["one_key", "several_keys"])
def test_looking_at_every_byte_of_leaking_texts_claims_nothing(tmp_path, kind):
    arrays = capture(kind, seed=7)
    arrays["traces"] = arrays["traces"][:, 13:]
    run, _ = studied(tmp_path, arrays, sizes=PROFILING)
    assert set(verdict_table(run.folder)["verdict"]) <= {"no evidence", "unconfirmed"}
    assert FirstLook.stored_in(run.manifest()).leaking_texts == ["plaintext"]


def test_no_evidence_says_how_hard_the_study_looked_and_what_follows(tmp_path):
    arrays = device(None)
    del arrays["ciphertext"]
    run, leading = studied(tmp_path, arrays, window="10:60")
    weakest = FirstLook.stored_in(run.manifest()).weakest_snr
    assert leading["verdict"] == "no evidence" and 30 / 1500 < weakest < 50 / 1500
    for part in (f"an SNR of {weakest:.2g}", "outside 10:60", "decryption"):
        assert part in leading["explanation"]
    assert next(next_steps(build_report([run.folder]).findings)).topic == "Check"


def test_a_study_names_a_leak_that_only_the_t_test_sees():
    arrays = UnmaskedDevice(None, samples=20).capture(1500, 500, fixed_text=True)
    arrays["traces"][:, 7] += arrays["plaintext"][:, 0] * arrays["plaintext"][:, 1] % 251 / 10
    look = planned(arrays).data.first_look
    assert look.leaks == [] and "A t-test shows" in look.limits()[0] and look.t_test[1] == 7
    save("bare.npz", arrays, without=("key", "ciphertext"))
    found = json.loads(analyze("traces bare.npz --json"))
    assert (found["tvla"]["orders"][0]["sample"], found["command"]) == (7, None)


def test_a_large_capture_is_sampled_and_that_is_said(monkeypatch):
    monkeypatch.setattr(looking, "MOST_VALUES", 40_000)
    monkeypatch.setattr(looking, "_FEWEST_TRACES", 100)
    look = planned(device()).data.first_look
    assert (look.traces, look.leaks[0].byte) == (400, 9)
    assert "the other 1,100 profiling traces" in look.limits()[-1]


def test_own_labels_are_surveyed_and_choose_the_byte():
    arrays = device(None, samples=20)
    arrays["traces"][:, 11] += 3 * (SBOX[arrays["plaintext"][:, 6] ^ arrays["key"][:, 6]] & 1)
    labels = f"{shutil.copy(ROOT / 'examples/labels.py', '.')}:sbox_bit"
    assert planned(arrays, labels=labels).experiments[0].target.byte == 6
    found = json.loads(analyze(f"traces capture.npz --labels {labels} --json"))
    assert [found["best"][each] for each in ("leakage", "byte", "sample")] == ["custom", 6, 11]
    assert f"--labels {labels}" in found["command"]
