"""--inline on a machine whose one card is a stand-in."""

import json
from dataclasses import replace

import pytest
import torch

from study.errors import InputError
from study.sca.records import SideChannelRun
from study.training.proof import prove_device
from tests.commands import invoke
from tests.engine.stand_in import card
from tests.scripts import journal_lines
from tests.studies import tiny_study
from tests.training.graph_stand_in import graphs  # noqa: F401

pytestmark = pytest.mark.usefixtures("without_figures")

SMALL = {"sizes": 400, "attack_sets": 2, "attack_traces": 100}


@pytest.fixture(autouse=True)
def one_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.fixture
def sound_card(graphs, monkeypatch):  # noqa: F811
    stand_in = card()
    proved = replace(stand_in, replay_fault=prove_device(stand_in.device))
    monkeypatch.setattr("study.runner.inline.prove_card", lambda: proved)


def replayed(run):
    return {json.loads(line).get("cuda_graph", False) for line in journal_lines(run.folder)}


def test_steps_are_replayed_unasked_and_the_run_reports(sound_card, tmp_path):
    run, _ = tiny_study(tmp_path, "hd", **SMALL)
    assert replayed(run) == {True}
    # Rows from a CPU then lack the column.
    tiny_study(tmp_path, "hd", models=3, gpus_per_training=0, **SMALL)
    assert replayed(run) == {True, False}
    assert "Verdict" in invoke("analyze.py", "report", run.folder)
    assert "Verdict" in invoke(
        "analyze.py", "report", run.report_path / "trials.csv", "--out", tmp_path / "again"
    )


@pytest.mark.parametrize("asked", [False, True])
def test_a_users_network_is_replayed_only_with_cuda_graphs(asked, sound_card, tmp_path):
    (tmp_path / "own.py").write_text("from torch.nn import Linear\nbuild = lambda *s: Linear(*s)")
    (tmp_path / "s.toml").write_text('extends = "mlp_hd"\nnetwork = "custom"\nbatch_size = 50')
    options = [f"--space={tmp_path}/s.toml", f"--network={tmp_path}/own.py:build", "--models=1"]
    options += ["--epochs=2", "--sizes=400", "--attack-sets=2", "--remedies=none"]
    invoke("run_study.py", *options, "--out", tmp_path / "run", *["--cuda-graphs"][:asked])
    assert replayed(SideChannelRun(tmp_path / "run")) == {asked}


def test_a_card_that_torch_cannot_use_is_refused_and_the_advice_works(tmp_path):
    with pytest.raises(InputError, match=r"finds no CUDA device.*--gpus-per-training 0"):
        tiny_study(tmp_path, "hd", **SMALL)
    run, _ = tiny_study(tmp_path, "hd", gpus_per_training=0, **SMALL)
    assert len(run.rows()) == 2
