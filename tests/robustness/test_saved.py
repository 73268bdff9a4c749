"""Saved networks: loading them, and adding an attack to them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

import study
from study.records.journal import append_row
from study.records.models import read_model, write_model
from study.records.rows import Result
from study.robustness import added_attack, scheduling, trial
from study.robustness.attacks import security
from study.robustness.attacks.pgd import Pgd
from study.robustness.planning.estimate import estimate_seconds
from study.robustness.records import RobustnessRun
from study.robustness.rows import WidthKey
from study.robustness.study import RobustnessStudy
from study.robustness.terms import AttackName
from study.studies import make_request
from study.training.devices import CPU, reproducible
from study.training.host import Host
from study.training.snapshots import Snapshots, UnfitSnapshotError
from tests.builders import bars, comparable, images_and_design
from tests.commands import run_study

STORED = Path(__file__).parents[1] / "stored"
SPACE = """extends = "mnist_cnn"
widths = [4, 6, 8]
l2_budgets = [0.4, 1.0]
train_images = 100
test_images = 20
epochs = 2
learning_rate = 0.01
crop = 11
"""
COMMAND = "--space=small.toml --data=images.npz"
KEY = WidthKey("small", 4, 0)


@pytest.fixture(autouse=True)
def small_study(tmp_path, monkeypatch, brief_autoattack):
    """PGD is so weak that AutoAttack is often first, and nothing is drawn."""
    monkeypatch.chdir(tmp_path)
    bars("images.npz")
    Path("small.toml").write_text(SPACE)
    suite = (Pgd(steps=2, step=0.2, random_start=True),)
    defaults = [
        suite if each is security.PGD_SUITE else each
        for each in security.security_curve.__defaults__
    ]
    monkeypatch.setattr(security.security_curve, "__defaults__", tuple(defaults))
    monkeypatch.setattr("study.robustness.attacks.indicators.mitigated", lambda attack, *_: attack)
    monkeypatch.setattr("study.robustness.attacks.indicators._STABILITY_DRAWS", 3)
    monkeypatch.setattr(
        "study.robustness.report.build.draw",
        lambda _: dict.fromkeys(["capacity", "curves", "area", "samples"]),
    )


@pytest.fixture
def trained(monkeypatch):
    """The width of each training, as it starts."""
    widths = []

    def train(data, design, width, *more):
        widths.append(width)
        return trial.train(data, design, width, *more)

    monkeypatch.setattr(scheduling, "train", train)
    return widths


def same_contents(first, second):
    runs = RobustnessRun(Path(first)), RobustnessRun(Path(second))
    one, other = (
        {
            key: comparable([Result(row, run.curves(key), run.model(key).arrays)])
            for key, row in run.rows().items()
        }
        for run in runs
    )
    return one == other


def test_every_seed_of_every_width_loads_and_gives_its_stored_error():
    run = study.run("small.toml", "images.npz", attacks="pgd", widths=[1, 4], inline=True)
    arrays = np.load("images.npz")
    images, labels = (
        torch.tensor(arrays["images"][-20:, None]) / 255,
        torch.tensor(arrays["labels"][-20:]),
    )
    images = functional.interpolate(images, (11, 11), mode="bilinear", antialias=True)
    assert len(set(run.trials["test_loss"])) == 6 and set(run.trials["status"]) == {
        "ok",
        "collapsed",
    }
    for row in run.trials.itertuples():
        network = run.network(row.width, row.repeat)
        logits = network(images)
        assert not any(module.training for module in network.modules())
        assert (logits.argmax(1) != labels).float().mean().item() == pytest.approx(row.test_error)
        assert functional.cross_entropy(logits, labels).item() == pytest.approx(row.test_loss, 1e-4)


@pytest.mark.parametrize("release", ["format1", "format2"])
def test_a_released_runs_networks_load(release):
    run, arrays = (
        study.open(STORED / release / "robustness"),
        np.load(STORED / "format1/images.npz"),
    )
    images, labels = (
        torch.tensor(arrays["images"][-12:, None]) / 255,
        torch.tensor(arrays["labels"][-12:]),
    )
    for row in run.trials.itertuples():
        loss = functional.cross_entropy(run.network(row.width, space="bars")(images), labels)
        assert loss.item() == pytest.approx(row.test_loss, rel=1e-3)


def test_a_network_that_is_not_there_is_explained():
    run = study.open(shutil.copytree(STORED / "format1/robustness", "run"))
    narrow, wide = (Path(f"run/models/bars/width{each}-repeat0.safetensors") for each in (4, 10))

    def refusal(*arguments):
        with pytest.raises(study.InputError) as caught:
            run.network(*arguments)
        return str(caught.value)

    assert "`width` is 5, and this run has 4 and 10." in refusal(5)
    assert "`repeat` is 1, and this run has 0 at width 4." in refusal(4, 1)
    assert "Give `space`: this run has bars" in refusal(4, 0, "mnist_fc")
    shutil.copy(narrow, wide)
    assert "another network's weights" in refusal(10)
    torch.save(run.network(4), narrow)
    assert "cannot be read" in refusal(4) and "trains it again" in refusal(4)
    journal = Path("run/journal.jsonl")
    journal.write_text(journal.read_text().replace('"ok"', '"collapsed"'))
    assert "collapsed, and left no network" in refusal(4)


def test_adding_an_attack_trains_nothing_and_gives_the_run_that_had_both(trained):
    run_study(f"{COMMAND} --repeats=1 --out=both")
    run_study(f"{COMMAND} --repeats=1 --attacks=pgd --out=added")
    assert list(study.open("added").trials["status"]) == ["ok", "collapsed", "ok"]
    before = study.open("added").trials["seconds"]
    output = run_study(f"{COMMAND} --attacks=autoattack --out=added")
    assert trained == 2 * [8, 6, 4] and same_contents("added", "both")
    assert "on 2 saved networks" in output and "none left to do" in output and "[2/3]" in output
    assert list(study.open("added").trials["seconds"] > before) == [True, False, True]
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"{n}/curves.parquet") for n in ("added", "both"))
    )


@pytest.mark.parametrize("harm", ["deleted", "cut short", "other values", "other shapes"])
def test_without_its_weights_a_network_is_trained_again(harm, trained):
    line = f"{COMMAND} --repeats=1 --widths=4"
    run_study(f"{line} --out=both")
    run_study(f"{line} --attacks=pgd --out=added")
    path = RobustnessRun(Path("added")).weights_path(KEY)
    arrays = read_model(path).arrays
    if harm == "deleted":
        path.unlink()
    elif harm == "cut short":
        path.write_bytes(path.read_bytes()[:-9])
    else:
        changed = {k: 1.1 * v if harm == "other values" else v[1:] for k, v in arrays.items()}
        write_model(path, Result({}, {}, changed))
    output = run_study(f"{line} --attacks=autoattack --out=added")
    assert trained == [4, 4, 4] and same_contents("added", "both")
    assert harm.startswith("other") or ("1 to go" in output and "saved network" not in output)


def test_a_released_run_keeps_its_one_seed_and_gains_an_attack_without_training(trained):
    """The copy is made to look as if it had had PGD alone."""
    run = RobustnessRun(shutil.copytree(STORED / "format1/robustness", Path("run")))
    expected = run.rows()
    for row in expected.values():
        without = {k: v for k, v in row.items() if k != "autoattack_falls_at"}
        append_row(run.journal_path(), without | {"attacks": ["pgd"]})
    run_study(f"--space={STORED}/format1/bars.toml --data={STORED}/format1/images.npz --out=run")
    assert not trained
    assert {
        key: row | {"seconds": expected[key]["seconds"]} for key, row in run.rows().items()
    } == expected


def test_an_added_attack_that_crashes_costs_neither_row_nor_network(trained, monkeypatch):
    options = {"out": "run", "inline": True, "widths": 4, "repeats": 1}
    run = study.run("small.toml", "images.npz", attacks="pgd", **options)
    with monkeypatch.context() as patch, pytest.warns(match="1 training crashed"):
        patch.setattr(security, "autoattack", lambda *_: 1 / 0)
        study.run("small.toml", "images.npz", attacks="autoattack", **options)
    assert list(run.trials["status"]) == ["ok"] and "unfinished: 0 of 1" in run.notes[-1]
    study.run("small.toml", "images.npz", **options)
    assert trained == [4] and "autoattack_falls_at" in run.trials


def test_the_estimate_of_an_added_attack_leaves_out_the_training_and_pgd(monkeypatch):
    run_study(f"{COMMAND} --repeats=1 --widths=4 --attacks=pgd --out=run")

    def job(out, attacks):
        request = make_request(
            space="small.toml", data="images.npz", widths=4, repeats=1, out=out, attacks=attacks
        )
        (only,) = RobustnessStudy(request).queue().ready
        return only

    jobs = [job("run", "autoattack"), job("new", "pgd"), job("new", "autoattack")]
    seconds = estimate_seconds({"small": (1, 11, 11)}, jobs, CPU)
    for added, first, both in (seconds, [each.cost for each in jobs]):
        assert added == pytest.approx(both - first) and added > 0


def test_an_added_attack_is_exact_on_a_resnet_and_from_a_snapshot():
    data, design = images_and_design("resnet", budgets=(0.3, 1.0))
    snapshots = []

    def add(earlier=None, send=lambda _: None):
        host = Host(snapshots=Snapshots(CPU, earlier, send, 0))
        result = added_attack.add_autoattack(data, design, 1, first, host)
        return comparable([replace(result, weights=first.weights)])

    with reproducible():
        of_training = Host(snapshots=Snapshots(CPU, None, snapshots.append, 0))
        first = trial.train(data, design, 4, 1, [], of_training)
        first = replace(first, row={**first.row, "width": 4})
        both = trial.train(data, design, 4, 1, list(AttackName), Host())
        expected = comparable(
            [replace(both, row={**both.row, "width": 4, "attacks": list(AttackName)})]
        )
        lead = np.subtract(both.row["pgd_falls_at"], both.row["autoattack_falls_at"])[:12]
        assert (lead > 0).any() and (lead <= 0).any(), "the samples come from one attack"
        with pytest.raises(UnfitSnapshotError):
            add(snapshots[0])
        saved, later = [], []
        assert add(send=saved.append) == add(saved[0], later.append) == expected
        assert len(later) == len(saved) - 1 > 0
