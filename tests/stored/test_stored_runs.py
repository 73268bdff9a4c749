"""Runs as a release wrote them. Never regenerate one: it stands for those on users' disks."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from study.attack import load_model
from study.cli import analyze, run
from study.records.rows import RowKey
from study.records.run import Run
from study.sca.leakage import AesTarget, Leakage
from tests.inline import without_ray

VERSIONS = sorted(Path(__file__).parent.glob("format*"))
STUDIES = {
    "side_channel": ("--space=tiny.toml --data=traces.npz", "--models=3", "byte 5: recovered"),
    "robustness": ("--space=bars.toml --data=images.npz", "--widths=6", "bars"),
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
    assert "clear" in invoke(analyze.app, "attack side_channel --data=traces.npz")
