"""Runs as a release wrote them. Never regenerate one: it stands for those on users' disks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import study
from study.analysis import verdict_table
from study.attack import load_model
from study.records.manifest import read_manifest
from study.records.writer import migrate
from study.robustness.records import RobustnessRun
from study.robustness.report.spaces import load_spaces
from study.robustness.study import RobustnessStudy
from study.sca.aes import round_keys
from study.sca.leakage import AesTarget, Leakage
from study.sca.migration import MIGRATIONS
from study.sca.records import SideChannelRun
from study.sca.simulator import Device
from study.studies import make_request
from tests.commands import analyze, run_study

HERE = Path(__file__).parent
every_format = pytest.mark.parametrize("stored", ["format1", "format2"], indirect=True)
STUDIES = {
    "side_channel": ("--space=tiny.toml --data=traces.npz", "--models=3", "byte 5: recovered"),
    "robustness": (
        "--space=bars.toml --data=images.npz",
        "--widths=6",
        "Verdict on bars: the paper's claim is undecided",
    ),
}


@pytest.fixture(autouse=True)
def stored(request, tmp_path, monkeypatch):
    """A later format's runs are of format 1's spaces and data."""
    monkeypatch.chdir(tmp_path)
    for path in filter(Path.is_file, (HERE / "format1").iterdir()):
        shutil.copy(path, tmp_path)
    shutil.copytree(HERE / getattr(request, "param", "format1"), tmp_path, dirs_exist_ok=True)


@every_format
@pytest.mark.parametrize("name", STUDIES)
def test_it_reports_has_no_training_left_to_do_and_can_be_extended(
    name, brief_autoattack, brief_pgd
):
    options, more, finding = STUDIES[name]
    before = pd.read_parquet(f"{name}/trials.parquet")
    assert finding in analyze(f"report {name}")
    journals = {path: path.read_bytes() for path in Path(name).glob("*.jsonl")}
    run_study(f"{options} --out={name}")
    # It gets the first look that it lacked, and that one's attacks.
    added = [path.read_bytes().removeprefix(content) for path, content in journals.items()]
    spaces = {json.loads(line)["space"] for each in added for line in each.splitlines()}
    assert spaces == ({"look~hd"} if name == "side_channel" else set())
    assert len(list(Path(name).glob("tensorboard/epochs/**/events.*"))) == len(before)
    run_study(f"{options} --out={name} {more}")
    assert all(path.read_bytes().startswith(content) for path, content in journals.items())
    after = pd.read_parquet(f"{name}/trials.parquet")
    assert len(after) > len(before) and set(before) <= set(after)


@every_format
def test_its_models_predict_what_their_rows_say():
    stored, arrays = SideChannelRun(Path("side_channel")), dict(np.load("traces.npz"))
    selection = {name: values[400:600] for name, values in arrays.items()}
    labels = AesTarget(Leakage.HD, 5).true_labels(selection)
    rows = stored.all_rows().items()
    kept = {stored.weights_path(key): row for key, row in rows if stored.model(key)}
    assert len(kept) >= 8
    for path, row in kept.items():
        log_probs = load_model(path).predict(selection["traces"])
        assert -log_probs[np.arange(200), labels].mean() == pytest.approx(row["val_loss"], rel=1e-4)
    (secret,) = json.loads(analyze("attack side_channel --data=traces.npz --json"))["secrets"]
    (byte,) = secret["bytes"]
    assert (byte["standing"], byte["likeliest"][0]) == (
        "clear",
        round_keys(arrays["key"])[-1][0, 5],
    )


def verdict(name):
    (label,) = verdict_table(name)["verdict"]
    return label


def standing(name):
    np.savez("new.npz", **{key: values[900:] for key, values in np.load(f"{name}.npz").items()})
    output = json.loads(analyze(f"attack {name} --data=new.npz --json"))
    return output["secrets"][0]["bytes"][0]["standing"]


def test_a_claim_without_its_control_is_withheld_until_the_command_is_repeated():
    """The S-box leaks, under one key for profiling and another for the attack."""
    report = analyze("report two_keys")
    assert (
        "Repeat the study's command to settle it" in report and "holds the attacked key" in report
    )
    assert verdict("two_keys") == verdict("two_keys/report/trials.csv") == "unconfirmed"
    assert standing("two_keys") == "unconfirmed"
    before = SideChannelRun(Path("two_keys")).all_rows()
    run_study("--space=narrow.toml --data=two_keys.npz --out=two_keys")
    assert (verdict("two_keys"), standing("two_keys")) == ("recovered", "clear")
    after = SideChannelRun(Path("two_keys")).all_rows()
    assert all(after[key] == {**row, "needs_control": "held_out"} for key, row in before.items())


def test_a_run_that_attacked_what_it_had_profiled_starts_again_and_is_kept():
    """A list of keys and texts is replayed, and only the texts leak."""
    assert verdict("replayed") == "unconfirmed"
    before = SideChannelRun(Path("replayed")).all_rows()
    line = "--space=narrow.toml --data=replayed.npz --out=replayed"
    assert "The run starts again" in run_study(line)
    assert verdict("replayed") == "no evidence"
    assert "none left to do" in run_study(line)
    assert SideChannelRun(Path("replayed/superseded")).all_rows() == before
    assert verdict("replayed/superseded") == "unconfirmed"
    assert not any("key_byte" in path.read_text() for path in Path("replayed").rglob("study.json"))


def test_continuing_removes_the_key_bytes_of_every_space():
    manifest = json.loads(Path("side_channel/study.json").read_text())
    manifest["spaces"]["tiny"]["other_bytes"] = {"0": {"window": [0, 10], "key_byte": 7}}
    Path("side_channel/study.json").write_text(json.dumps(manifest))
    Path("other.toml").write_text(Path("tiny.toml").read_text())
    journal = Path("side_channel/attacks.jsonl")
    rows = [json.loads(line) for line in journal.read_text().splitlines()]
    rows[1]["lead"] = 3.0  # a wrong key that the text has chosen
    journal.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_study("--space=other.toml --data=traces.npz --byte=5 --out=side_channel")
    assert "key_byte" not in Path("side_channel/study.json").read_text()
    assert rows[1].pop("key_offset") and json.loads(journal.read_text().splitlines()[1]) == rows[1]
    assert "key_offset" not in journal.read_text() + " ".join(
        pd.read_parquet("side_channel/attacks.parquet")
    )


def test_a_robustness_run_names_a_damaged_model_and_queues_its_training():
    (model,) = Path("robustness/models").glob("*/width4-*")
    model.write_bytes(model.read_bytes()[:100])
    name = "models/bars/width4-repeat0.safetensors"
    assert name in load_spaces([RobustnessRun(Path("robustness"))])[1][0]
    request = make_request(space="bars.toml", out="robustness", data="images.npz")
    assert [each.key.width for each in RobustnessStudy(request).queue().ready] == [4]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [*STUDIES, "simulated", "own_code", "two_keys", "replayed"])
def test_reading_upgrades_in_memory_only(name):
    before, run = files(name), study.open(name)
    assert len(run.trials) == len(pd.read_parquet(f"{name}/trials.parquet")) == len(run.regimes)
    assert len(run.verdicts) == 1 and run.report("elsewhere").exists()
    assert files(name) == before


def test_a_simulated_run_goes_on_with_its_own_device_whatever_the_defaults_become(monkeypatch):
    before = SideChannelRun(Path("simulated")).rows()
    Path("simulated/journal.jsonl").unlink()
    monkeypatch.setattr(Device, "default_noise", 1.0)
    run_study("--space=tiny.toml --out=simulated")
    after = SideChannelRun(Path("simulated")).rows()
    assert before.keys() == after.keys()
    assert all(
        after[k]["val_loss"] == pytest.approx(before[k]["val_loss"], rel=1e-3) for k in before
    )
    assert json.loads(Path("simulated/study.json").read_text())["format_version"] == 2


def test_a_run_with_the_users_own_code_and_preprocessing_goes_on_and_attacks():
    own = "--data=traces.npz --network=own.py:build --labels=own.py:labels"
    before = analyze(f"attack own_code {own} --json")
    (byte,) = json.loads(before)["secrets"][0]["bytes"]
    assert byte["likeliest"][0] == round_keys(np.load("traces.npz")["key"])[-1][0, 5]
    output = run_study(f"--space=own.toml {own} --out=own_code --models=2")
    assert "samples 1:9, averaged by 2" in output and len(study.open("own_code").trials) == 2


def test_a_migration_that_is_cut_short_is_done_again(monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    run, before = SideChannelRun(Path("side_channel")), files("side_channel")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(run.__class__, "migrations", {1: MIGRATIONS[1]._replace(files=full_disk)})
        migrate(run)
    assert files("side_channel") == before
    upgraded = run.manifest()
    migrate(run)
    assert read_manifest(run.folder) == run.manifest() == upgraded
