"""Runs as a release wrote them. Never regenerate one: it stands for those on users' disks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from study.analysis import verdict_table
from study.attack import load_model
from study.robustness.records import RobustnessRun
from study.robustness.report.spaces import load_spaces
from study.robustness.study import RobustnessStudy
from study.sca.aes import round_keys
from study.sca.leakage import AesTarget, Leakage
from study.sca.records import SideChannelRun
from study.studies import make_request
from tests.commands import analyze, run_study

VERSIONS = sorted(Path(__file__).parent.glob("format*"))
STUDIES = {
    "side_channel": ("--space=tiny.toml --data=traces.npz", "--models=3", "byte 5: recovered"),
    "robustness": (
        "--space=bars.toml --data=images.npz",
        "--widths=6",
        "Verdict on bars: the paper's claim is undecided",
    ),
}


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


@pytest.mark.parametrize("name", STUDIES)
def test_it_reports_has_nothing_left_to_do_and_can_be_extended(name):
    options, more, finding = STUDIES[name]
    before = pd.read_parquet(f"{name}/trials.parquet")
    assert finding in analyze(f"report {name}")
    journals = {path: path.read_bytes() for path in Path(name).glob("*.jsonl")}
    run_study(f"{options} --out={name}")
    assert journals == {path: path.read_bytes() for path in journals}
    assert len(list(Path(name).glob("tensorboard/epochs/**/events.*"))) == len(before)
    run_study(f"{options} --out={name} {more}")
    assert all(path.read_bytes().startswith(content) for path, content in journals.items())
    after = pd.read_parquet(f"{name}/trials.parquet")
    assert len(after) > len(before) and set(before) <= set(after)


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
