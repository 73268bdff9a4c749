"""Commands whose workers are Ray's, and which share its start-up. test_study.py starts its own."""

import os

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from typer.testing import CliRunner

from study.cli.run import app
from study.engine.resources import Limits
from study.engine.startup import ray_session
from study.robustness.terms import Indicator
from tests.builders import bars
from tests.commands import invoke, verdicts
from tests.scripts import ROOT, journal_lines


@pytest.fixture(scope="module")
def private_ray():
    """With two CPUs."""
    with ray_session(None, 10**8, Limits(workers=2, gpus_per_training=0)):
        yield


@pytest.fixture
def on_ray(private_ray, capfd, recwarn):
    """Runs run_study.py, which must leave standard error empty, and returns what it printed."""

    def run_study(*options, status=0):
        result = CliRunner().invoke(app, list(map(str, options)))
        assert result.exit_code == status, (result.output, result.exception)
        # Python shows a user no warnings of these kinds.
        hidden = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
        assert [str(each) for each in recwarn if not issubclass(each.category, hidden)] == []
        assert result.stderr == capfd.readouterr().err == ""
        return result.stdout

    return run_study


def test_own_network_and_labels_work_with_a_pruned_guided_search_on_a_written_file(
    on_ray, tmp_path, monkeypatch
):
    monkeypatch.chdir(ROOT)
    invoke("analyze.py", "simulate", tmp_path / "masked.h5", "--profiling=12000", "--attack=16000")
    output = on_ray(
        *("--space", ROOT / "examples/gated.toml", "--data", tmp_path / "masked.h5"),
        *("--network", "examples.gated_network:build", "--labels", "examples/labels.py:sbox_bit"),
        *("--search=optuna", "--prune", "--models=20", "--epochs=6", "--sizes=8000"),
        *("--out", tmp_path / "run"),
    )
    table = pd.read_parquet(tmp_path / "run/trials.parquet")
    assert verdicts(output) == ["recovered"] * 2, "the first look's byte of AES, and the labels'"
    assert set(table["status"]) == {"ok", "pruned"} and set(table["classes"]) == {2}
    assert {"products", "width"} <= set(table) and "dropout" in set(table["variant"])
    assert "A guided sample does not support" in (tmp_path / "run/report/index.html").read_text()


CRASHING = """
import os
from torch import nn

def build(samples, classes, width):
    if width == 13 and os.getpid() != {driver}:
        raise ValueError("unlucky")
    return nn.Sequential(nn.Linear(samples, width), nn.Linear(width, classes))
"""


def test_crashes_are_rows_of_their_own_and_are_retried(
    on_ray, tmp_path, monkeypatch, without_figures
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "crashing.py").write_text(CRASHING.format(driver=os.getpid()))
    (tmp_path / "s.toml").write_text(
        'extends = "mlp_hd"\nnetwork = "custom"\n[custom]\nwidth = [12, 13]'
    )
    options = ["--space=s.toml", "--network=crashing:build", "--models=6", "--sizes=500"]
    options += ["--epochs=2", "--attack-sets=2", "--out=run"]
    assert "ValueError: unlucky" in on_ray(*options, "--workers=1", status=1)
    table = pd.read_parquet(tmp_path / "run/trials.parquet")
    outcomes = set(zip(table["width"], table["status"], strict=True))
    assert outcomes == {(12, "ok"), (13, "failed")}
    assert table.query("status == 'failed'")["ge"].isna().all()
    invoke("run_study.py", *options)
    retried = pd.read_parquet(tmp_path / "run/trials.parquet")
    assert set(retried["status"]) == {"ok"} and set(retried["model"]) == set(range(6))


def test_a_robustness_study_runs_is_extended_and_reports(
    on_ray, tmp_path, brief_autoattack, brief_pgd
):
    out, space = tmp_path / "run", tmp_path / "bars.toml"
    space.write_text('extends = "mnist_fc"\nlearning_rate = 0.01\n')
    options = ("--space", space, "--data", bars(tmp_path / "bars.npz"), "--out", out)
    options += ("--train-images", 300, "--test-images", 12, "--epochs", 5, "--budgets", "0.2,2")
    invoke("run_study.py", *options, "--widths", "10", "--attacks", "pgd", "--repeats", 1)
    before = journal_lines(out)
    output = on_ray(*options, "--attacks", "autoattack")
    assert "on 1 saved network" in output and verdicts(output) == ["the paper's claim is undecided"]
    invoke("run_study.py", *options, "--widths", "4,6")
    assert journal_lines(out)[:1] == before and len(journal_lines(out)) == 4

    curves = pd.read_parquet(out / "curves.parquet")
    assert set(curves["attack"]) == {"pgd", "autoattack"} and set(Indicator) < set(curves)
    clean = pd.read_parquet(out / "trials.parquet").set_index("width")["test_error"]
    assert curves.groupby("width").size().to_dict() == {4: 6, 6: 6, 10: 6}
    for (width, _), curve in curves.groupby(["width", "attack"]):
        errors = curve.sort_values("epsilon")["error_rate"]
        assert errors.is_monotonic_increasing and errors.iloc[-1] == 1
        assert np.isclose(errors.iloc[0], clean[width])
    documented = (ROOT / "docs/robustness.md").read_text()
    assert [name for name in curves if f"`{name.removesuffix('_fired')}`" not in documented] == []

    boards = [path.parent for path in (out / "tensorboard").rglob("events.*")]
    assert all(EventAccumulator(str(path)).Reload().Tags()["tensors"] for path in boards) and boards
    invoke("analyze.py", "report", out, "--out", tmp_path / "again")
    assert (tmp_path / "again/index.html").read_text() == (out / "report/index.html").read_text()
