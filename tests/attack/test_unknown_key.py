import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from study.analysis import verdict_table
from study.analysis.whole_key import whole_keys
from study.attack import load_model
from study.attack.saved import run_verdicts
from study.cli.analyze import app
from study.sca.aes import round_keys
from study.sca.leakage import AesTarget, Leakage, swap_texts
from study.sca.records import SideChannelRun
from study.sca.report.build import build_report
from study.traces.formats import open_traces
from tests.attack.devices import KEY, OTHER_KEY, SPACING, acquisition, save
from tests.studies import tiny_study

VERIFIED = f"Key: {OTHER_KEY.tobytes().hex()}\nVerified"


def whole_key_run(folder, leakage, **options):
    data = save(folder / "known.npz", acquisition(2000, leakage))
    return tiny_study(folder, leakage, data=data, sizes=(1200,), byte="all", **options)[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The window holds only the studied byte."""
    return whole_key_run(tmp_path_factory.mktemp("hw"), "hw", window=(60, 90), average=2)


def attack(run, path, *options, status=0):
    result = CliRunner().invoke(app, ["attack", str(run.folder), "--data", str(path), *options])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)["secrets"][0] if "--json" in options else result.output


def new_traces(folder, count=300, leakage="hw", without=("key",), **options):
    return save(folder / "new.npz", acquisition(count, leakage, OTHER_KEY, 1, **options), without)


def test_every_byte_gets_its_own_window_a_verdict_and_a_place_in_the_keys_rank(run):
    (space,) = run.manifest()["spaces"].values()
    assert len(space["other_bytes"]) == 15
    for byte, entry in space["other_bytes"].items():
        kept = [each for span in entry.get("windows", [entry["window"]]) for each in range(*span)]
        assert 15 + SPACING * int(byte) in kept and len(kept) < 100
    assert verdict_table(run.folder)["verdict"].tolist() == ["recovered"] * 16
    assert {key.byte for key in run.rows()} == {2}
    (whole,) = whole_keys(run, run_verdicts(run))
    assert whole.ranks["low"].iloc[0] > 60 and whole.ranks["high"].iloc[-1] == 0
    assert "The whole key ranks first from" in build_report([run.folder]).page.read_text()


def test_no_file_of_a_run_holds_the_key(run):
    (space,) = run.manifest()["spaces"].values()
    assert [set(each) for each in space["other_bytes"].values()] == [
        {"window", "preprocessing"}
    ] * 15
    for path in filter(Path.is_file, run.folder.rglob("*")):
        content = path.read_bytes()
        assert not any(
            each in content for each in (b"key_byte", b"key_offset", KEY.tobytes(), b"2b7e1516")
        ), path


def test_another_key_is_found_and_verified(run, tmp_path):
    output = attack(run, new_traces(tmp_path))
    assert VERIFIED in output


def test_a_stored_key_is_never_used(run, tmp_path):
    arrays = acquisition(300, "none", seed=1)
    found = attack(run, save(tmp_path / "new.npz", arrays), "--json")
    assert (found["proof"], found["key"]) == ("refuted", None)
    assert {each["standing"] for each in found["bytes"]} == {"no lead"}


def test_without_a_ciphertext_the_key_is_unverified_until_a_pair_is_given(run, tmp_path):
    path = new_traces(tmp_path, without=("key", "ciphertext"))
    found = attack(run, path, "--json")
    assert (found["proof"], found["key"]) == ("unverified", OTHER_KEY.tobytes().hex())
    for key, proof in ((OTHER_KEY, "verified"), (KEY, "refuted")):
        pair = acquisition(1, key=key)
        texts = [f"--{name}={pair[name].tobytes().hex()}" for name in ("plaintext", "ciphertext")]
        assert attack(run, path, "--json", *texts)["proof"] == proof


@pytest.mark.parametrize(("leakage", "count"), [("none", 3000), ("text", 3000), ("hw", 2)])
def test_without_enough_evidence_no_value_is_claimed(run, tmp_path, leakage, count):
    output = attack(run, new_traces(tmp_path, count, leakage, without=("key", "ciphertext")))
    assert "no value is claimed" in output and "Key:" not in output


def test_a_short_search_finishes_what_few_traces_leave_open(run, tmp_path):
    found = [attack(run, new_traces(tmp_path, count), "--json") for count in (20, 24, 28, 32)]
    searched = [
        each
        for each in found
        if each["key"] and bytes(b["likeliest"][0] for b in each["bytes"]).hex() != each["key"]
    ]
    assert searched and {each["key"] for each in searched} == {OTHER_KEY.tobytes().hex()}


def altered(run, folder, **data):
    """A copy of the run, as if its study had found this out about the device."""
    copy = SideChannelRun(shutil.copytree(run.folder, folder / "copy"))
    manifest = copy.manifest()
    manifest["data"] |= data
    (copy.folder / "study.json").write_text(json.dumps(manifest))
    return copy


def test_a_run_on_a_decrypting_device_swaps_the_new_texts(run, tmp_path):
    path = save(tmp_path / "new.npz", swap_texts(acquisition(300, "hw", OTHER_KEY, 1)), ["key"])
    assert VERIFIED not in attack(run, path)
    assert VERIFIED in attack(altered(run, tmp_path, decrypts=True), path)


def test_a_run_on_a_longer_key_says_which_part_fell(run, tmp_path):
    path = save(tmp_path / "new.npz", acquisition(300, "hw", np.r_[OTHER_KEY, KEY], 1), ["key"])
    assert "a longer one would fail in the same way" in attack(run, path)
    found = attack(altered(run, tmp_path, key_bits=256), path, "--json")
    assert (found["proof"], found["key"]) == ("unverified", None)
    assert found["value"] == OTHER_KEY.tobytes().hex()
    assert "AES-256, this round gives only the first 128 bits" in found["conclusion"]


def test_a_byte_without_a_saved_model_is_named_and_the_others_are_attacked(run, tmp_path):
    copy = altered(run, tmp_path)
    for key in copy.all_rows():
        if key.byte == 5:
            copy.weights_path(key).unlink(missing_ok=True)
    output = attack(copy, new_traces(tmp_path))
    assert "no saved model for key byte 5" in output
    assert f"{OTHER_KEY[4]:02x} ?? {OTHER_KEY[6]:02x}" in output


def test_another_gain_and_offset_do_not_matter(run, tmp_path):
    arrays = acquisition(300, "hw", OTHER_KEY, 1)
    path = save(tmp_path / "new.npz", arrays | {"traces": 40 * arrays["traces"] + 900}, ["key"])
    assert VERIFIED in attack(run, path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a | {"traces": a["traces"][:, :200]}, "the study's had 480"),
        (lambda a: a | {"key": a["plaintext"]}, "several keys"),
        (lambda a: {"traces": a["traces"], "ciphertext": a["ciphertext"]}, "their plaintext"),
    ],
)
def test_unfit_traces_are_refused(run, tmp_path, change, message):
    path = save(tmp_path / "new.npz", change(acquisition(50)))
    assert message in attack(run, path, status=2)


def test_every_saved_model_loads_alone_and_predicts_as_in_the_study(run, tmp_path):
    arrays = {name: values[1200:1600] for name, values in acquisition(2000).items()}
    labels, methods = AesTarget(Leakage.HW, 2).true_labels(arrays), set()
    for key, row in run.all_rows().items():
        if key.byte == 2 and run.weights_path(key).exists():
            model = load_model(shutil.copy(run.weights_path(key), tmp_path / "alone.safetensors"))
            loss = -model.predict(arrays["traces"])[np.arange(400), labels].mean()
            assert loss == pytest.approx(row["val_loss"], rel=1e-4)
            methods.add(row.get("method", "network"))
    assert methods >= {"network", "ensemble", "template", "correlation"}
    assert load_model(run.folder, byte=7).description["byte"] == 7


def test_hd_models_give_the_master_key_through_the_key_schedule(tmp_path):
    found = attack(whole_key_run(tmp_path, "hd"), new_traces(tmp_path, leakage="hd"), "--json")
    assert found["value"] == round_keys(OTHER_KEY)[-1].tobytes().hex()
    assert (found["proof"], found["key"]) == ("verified", OTHER_KEY.tobytes().hex())


@pytest.mark.parametrize("leakage", ["hw", "id"])
def test_a_model_that_only_learnt_the_plaintext_claims_nothing(tmp_path, leakage):
    data = save(tmp_path / "known.npz", acquisition(6000, "text"))
    options = {"data": data, "sizes": (4000,), "window": (70, 90)}
    run, _ = tiny_study(tmp_path, leakage, epochs=12, **options)
    (verdict,) = run_verdicts(run)
    assert verdict.rank == 1 and verdict.label == "unconfirmed"
    (byte,) = attack(run, new_traces(tmp_path, 2000, "text"), "--json")["bytes"]
    assert (byte["likeliest"][0], byte["standing"]) == (KEY[2], "unconfirmed")


def test_an_id_model_that_learnt_the_plaintext_gets_no_credit_from_hws_control(tmp_path):
    def device(count, key, seed):
        arrays = acquisition(count, "text", key, seed)
        arrays["traces"][:, 65] += AesTarget(Leakage.HW, 2).true_labels(arrays)
        return arrays

    data = save(tmp_path / "known.npz", device(4000, KEY, 0))
    for leakage in ("hw", "id"):
        options = {"data": data, "sizes": (3000,), "window": (60, 90)}
        run, _ = tiny_study(tmp_path, leakage, **options)
    (verdict,) = run_verdicts(run)
    assert (verdict.label, verdict.attack["leakage"]) == ("recovered", "hw")
    assert verdict.passed_over["leakage"] == "id"
    new = save(tmp_path / "new.npz", device(500, OTHER_KEY, 1), ["key"])
    (byte,) = attack(run, new, "--json")["bytes"]
    assert (byte["likeliest"][0], byte["standing"]) == (OTHER_KEY[2], "clear")


def test_longer_traces_need_their_start_named(run, tmp_path):
    arrays = acquisition(300, "hw", OTHER_KEY, 1)
    longer = np.hstack([arrays["traces"][:, :50], arrays["traces"]])
    path = save(tmp_path / "new.npz", arrays | {"traces": longer}, ["key"])
    assert "530 samples" in attack(run, path, status=2)
    assert VERIFIED in attack(run, path, "--window=50:")


def test_the_real_software_key_from_traces_without_it(real_data, tmp_path):
    group = open_traces(real_data / "traces/xmega", {}).profiling
    arrays = {"traces": np.concatenate(list(group.blocks())), **group.fields}
    known = save(tmp_path / "known.npz", {name: a[:800] for name, a in arrays.items()})
    new = save(tmp_path / "new.npz", {name: a[800:] for name, a in arrays.items()}, ["key"])
    run, _ = tiny_study(tmp_path, "hw", data=known, sizes=(600,), byte="all")
    assert "Key: 2b7e2b1628aed2a6abf7158809cf4f3c" in attack(run, new)
