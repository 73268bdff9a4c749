"""Studies that stop with trainings in flight, or for crashes, and the command that goes on."""

import json
import re
import signal

import pandas as pd
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from typer.testing import CliRunner

from study.cli.run import app
from study.engine.contract import Ending
from study.engine.faults import FIRST_TRAININGS
from study.errors import InputError
from study.runner.recorder import Recorder
from study.training.training import Training
from tests.scripts import assert_same_rows, journal_lines
from tests.studies import tiny_study

SMALL = {"epochs": 6, "sizes": 400, "attack_sets": 2, "attack_traces": 100, "snapshot_minutes": 0}


@pytest.fixture
def epochs(monkeypatch):
    """Grows by one with each epoch that is trained."""
    trained, step = [], Training.step
    monkeypatch.setattr(Training, "step", lambda self: trained.append(1) or step(self))
    return trained


def stopped(folder, snapshots, **options):
    """A study that gets Ctrl-C once so many snapshots are on disk, and its last one's file."""
    saved, save = [], Recorder.on_snapshot

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == snapshots:
            signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Recorder, "on_snapshot", save_and_stop)
        run, _ = tiny_study(folder, "hd", **SMALL | options)
    (file,) = run.snapshots_path.rglob("*.*")
    return run, file


@pytest.mark.parametrize(
    ("options", "snapshots"), [({}, 6 + 4), ({"search": "optuna", "models": 12}, 66 + 4)]
)
def test_ctrl_c_costs_no_epoch_and_changes_no_row(options, snapshots, tmp_path, epochs):
    unbroken, _ = tiny_study(tmp_path, "hd", out=tmp_path / "unbroken", **SMALL | options)
    needed = len(epochs)
    run, _ = stopped(tmp_path, snapshots, **options)
    with pytest.MonkeyPatch.context() as patch:
        # With several workers, a guide would now know more, and propose another model.
        patch.setattr("study.engine.guided.OptunaGuide.propose", None)
        tiny_study(tmp_path, "hd", **SMALL | options)
    assert len(epochs) == 2 * needed and not run.snapshots_path.exists()
    assert_same_rows(unbroken.folder, run.folder)
    for events in run.tensorboard_path.glob("epochs/*/*/*/*"):
        shown = EventAccumulator(str(events), {"tensors": 0}).Reload().Tensors("epoch/val_loss")
        assert [each.step for each in shown] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "fault", ["cut short", "a flipped bit", "another model's", "another release's"]
)
def test_a_snapshot_that_cannot_be_trusted_only_costs_its_epochs(
    fault, tmp_path, epochs, monkeypatch
):
    run, file = stopped(tmp_path, 4)
    content = file.read_bytes()
    if fault == "another model's":
        file.rename(file.with_name(re.sub(r"(?<=model)\d", lambda m: "10"[int(m[0])], file.name)))
    elif fault == "another release's":
        monkeypatch.setattr("study.runner.contract.__version__", "9")
    else:
        file.write_bytes(content[:-1] + (bytes([content[-1] ^ 1]) if "bit" in fault else b""))
    tiny_study(tmp_path, "hd", **SMALL)
    assert len(epochs) == 4 + 2 * 6 and not run.snapshots_path.exists()


def test_a_crash_leaves_the_snapshot_for_the_retry(tmp_path, epochs):
    run, file = stopped(tmp_path, 4)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    options += [f"--space={tmp_path}/tiny_hd.toml", f"--out={run.folder}", "--inline"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Training, "step", lambda _: 1 / 0)
        crashed = CliRunner().invoke(app, options)
    assert crashed.exit_code == 1 and "of 1 unfinished training" in crashed.output and file.exists()
    tiny_study(tmp_path, "hd", **SMALL)
    assert len(epochs) == 2 * 6 and not run.snapshots_path.exists()


def test_a_time_limit_below_the_interval_shortens_it(tmp_path, monkeypatch):
    payloads = []

    def stop_at_once(work, payload, limits):
        payloads.append(payload)
        return Ending.OUT_OF_TIME

    monkeypatch.setattr("study.runner.execution.run_inline", stop_at_once)
    for hours in (None, 24, 0.05):
        tiny_study(tmp_path, "hd", sizes=400, attack_sets=2, max_hours=hours)
    assert [each.snapshot_seconds for each in payloads] == [180, 180, 18]


BROKEN = """
from torch import nn

class Broken(nn.Linear):
    def forward(self, inputs):
        assert len(inputs) == 2, f"a batch of {len(inputs)}"
        return super().forward(inputs)

def build(samples, classes):
    return Broken(samples, classes)
"""


def test_a_study_whose_trainings_all_crash_alike_stops_and_can_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.py").write_text(BROKEN)
    (tmp_path / "s.toml").write_text('extends = "mlp_hd"\nnetwork = "custom"')
    line = "--space=s.toml --network=broken.py:build --models=500 --sizes=1000 --out=run --inline"
    for times in (1, 2):
        done = CliRunner().invoke(app, line.split())
        assert done.exit_code == 1 and "all crashed in the same way" in done.output
        assert "AssertionError: a batch of" in done.output and "Verdict" not in done.output
        assert len(pd.read_parquet("run/trials.parquet")) == times * FIRST_TRAININGS


def test_a_network_that_could_not_be_saved_is_refused_before_it_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buffer = "    net.register_buffer('half_', net.bias.detach().bfloat16())\n    return net"
    code = f"from torch import nn\ndef build(*shape):\n    net = nn.Linear(*shape)\n{buffer}"
    (tmp_path / "odd.py").write_text(code)
    (tmp_path / "s.toml").write_text('extends = "mlp_hd"\nnetwork = "custom"')
    done = CliRunner().invoke(app, ["--space=s.toml", "--network=odd.py:build", "--inline"])
    assert done.exit_code == 2 and "could not be saved" in done.output


def test_the_precision_is_fixed_for_a_run_and_a_row_says_what_was_used(tmp_path):
    run, _ = tiny_study(tmp_path, "hd", precision="tf32", **SMALL)
    tiny_study(tmp_path, "hd", models=3, **SMALL)
    assert run.manifest()["precision"] == "tf32"
    assert {json.loads(line)["precision"] for line in journal_lines(run.folder)} == {"float32"}
    with pytest.raises(InputError, match="--precision is tf32 in this run, and is now float32"):
        tiny_study(tmp_path, "hd", precision="float32", **SMALL)
