"""Runs as a release wrote them. Never regenerate one: it stands for those on users' disks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from study.analysis import verdict_table
from study.attack import load_model
from study.cli import analyze, run
from study.records.rows import RowKey, WidthKey
from study.records.run import Run
from study.robustness.planning.request import RobustnessRequest
from study.robustness.report.spaces import load_spaces
from study.robustness.study import RobustnessStudy
from study.sca.aes import round_keys
from study.sca.leakage import AesTarget, Leakage
from study.sca.planning.request import SideChannelRequest
from study.sca.study import SideChannelStudy
from tests.inline import without_ray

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
    without_ray(monkeypatch)
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def invoke(app, line):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0, (result.output, result.exception)
    return result.output


@pytest.mark.parametrize("name", STUDIES)
def test_it_reports_has_nothing_left_to_do_and_can_be_extended(name):
    options, more, finding = STUDIES[name]
    before = pd.read_parquet(f"{name}/trials.parquet")
    assert finding in invoke(analyze.app, f"report {name}")
    journals = {path: path.read_bytes() for path in Path(name).glob("*.jsonl")}
    invoke(run.app, f"{options} --out={name}")
    assert journals == {path: path.read_bytes() for path in journals}
    assert len(list(Path(name).glob("tensorboard/epochs/**/events.*"))) == len(before)
    invoke(run.app, f"{options} --out={name} {more}")
    assert all(path.read_bytes().startswith(content) for path, content in journals.items())
    after = pd.read_parquet(f"{name}/trials.parquet")
    assert len(after) > len(before) and set(before) <= set(after)


def test_its_models_predict_what_their_rows_say():
    stored, arrays = Run(Path("side_channel"), RowKey), dict(np.load("traces.npz"))
    selection = {name: values[400:600] for name, values in arrays.items()}
    labels = AesTarget(Leakage.HD, 5).true_labels(selection)
    rows = stored.all_rows().items()
    kept = {stored.weights_path(key): row for key, row in rows if stored.model(key)}
    assert len(kept) >= 8
    for path, row in kept.items():
        log_probs = load_model(path).predict(selection["traces"])
        assert -log_probs[np.arange(200), labels].mean() == pytest.approx(row["val_loss"], rel=1e-4)
    (secret,) = json.loads(invoke(analyze.app, "attack side_channel --data=traces.npz --json"))[
        "secrets"
    ]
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
    output = json.loads(invoke(analyze.app, f"attack {name} --data=new.npz --json"))
    return output["secrets"][0]["bytes"][0]["standing"]


def test_a_claim_without_its_control_is_withheld_until_the_command_is_repeated():
    """The S-box leaks, under one key for profiling and another for the attack."""
    report = invoke(analyze.app, "report two_keys")
    assert (
        "Repeat the study's command to settle it" in report and "holds the attacked key" in report
    )
    assert verdict("two_keys") == verdict("two_keys/report/trials.csv") == "unconfirmed"
    assert standing("two_keys") == "unconfirmed"
    before = Run(Path("two_keys"), RowKey).all_rows()
    invoke(run.app, "--space=narrow.toml --data=two_keys.npz --out=two_keys")
    assert (verdict("two_keys"), standing("two_keys")) == ("recovered", "clear")
    after = Run(Path("two_keys"), RowKey).all_rows()
    assert all(after[key] == {**row, "needs_control": "held_out"} for key, row in before.items())


def test_a_run_that_attacked_what_it_had_profiled_starts_again_and_is_kept():
    """A list of keys and texts is replayed, and only the texts leak."""
    assert verdict("replayed") == "unconfirmed"
    before = Run(Path("replayed"), RowKey).all_rows()
    line = "--space=narrow.toml --data=replayed.npz --out=replayed"
    assert "The run starts again" in invoke(run.app, line)
    assert verdict("replayed") == "no evidence"
    assert "none left to do" in invoke(run.app, line)
    assert Run(Path("replayed/superseded"), RowKey).all_rows() == before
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
    request = SideChannelRequest(("other.toml",), Path("side_channel"), Path("traces.npz"), byte=5)
    SideChannelStudy(request).open_writer()
    assert "key_byte" not in Path("side_channel/study.json").read_text()
    assert rows[1].pop("key_offset") and json.loads(journal.read_text().splitlines()[1]) == rows[1]
    assert "key_offset" not in journal.read_text() + " ".join(
        pd.read_parquet("side_channel/attacks.parquet")
    )


def test_a_robustness_run_names_a_damaged_model_and_queues_its_training():
    (model,) = Path("robustness/models").glob("*/width4-*")
    model.write_bytes(model.read_bytes()[:100])
    name = "models/bars/width4-repeat0.safetensors"
    assert name in load_spaces([Run(Path("robustness"), WidthKey)])[1][0]
    request = RobustnessRequest(("bars.toml",), out=Path("robustness"), data=Path("images.npz"))
    assert [each.key.width for each in RobustnessStudy(request).queue().ready] == [4]
