"""Each addition of docs/architecture.md, made in its one place and then put to a whole study."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from torch import nn

from study.attack import load_model
from study.attack.saved import run_verdicts
from study.robustness import networks as image_networks
from study.sca.aes import SBOX
from study.sca.methods import classical
from study.sca.networks import families
from study.sca.report.build import build_report
from study.sca.rows import ATTACKS, method_of
from study.traces import formats
from study.traces.arrays import LoadedArray
from study.traces.preprocessing import steps
from tests.attack.devices import KEY, acquisition, save
from tests.builders import bars
from tests.commands import analyze, run_study, verdicts
from tests.scripts import ROOT
from tests.studies import tiny_space, tiny_study

ARRAYS = acquisition(800, leaking=[2])
ARRAYS["traces"] = ARRAYS["traces"][:, 15::30]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.chdir(tmp_path)
    save("known.npz", ARRAYS)


@pytest.fixture
def listed():
    """Appends to one of the package's lists, for this test."""
    changed = []
    yield lambda entries, entry: changed.append(entries) or entries.append(entry)
    for entries in changed:
        entries.pop()


def study(**options):
    return tiny_study(Path(), "hw", **{"data": "known.npz", "sizes": 600} | options)[0]


def test_a_format(monkeypatch):
    def read(path):
        return {k: LoadedArray.of(np.array(v)) for k, v in json.loads(path.read_text()).items()}

    own = formats.Format("JSON", lambda path: path.suffix == ".json", read)
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, own))
    Path("a.json").write_text(json.dumps({name: each.tolist() for name, each in ARRAYS.items()}))
    assert run_verdicts(study(data="a.json"))[0].is_recovered


@dataclass(frozen=True)
class Widest(steps.Step):
    """Keeps the samples that vary most."""

    name = "widest"
    samples: list[int]

    @classmethod
    def fit(cls, fitting):
        profiling = fitting.profiling
        assert profiling.count <= 600, "it must not see the attack traces"
        return cls(sorted(np.argsort(-next(profiling.blocks()).var(axis=0))[:3].tolist()))

    def apply(self, traces):
        def read(first, end, rows, samples):
            for block in traces.read(first, end, rows, slice(None)):
                yield block[:, self.samples[samples]]

        return replace(traces, samples=len(self.samples), read=read)

    def describe(self):
        return "the widest three"

    def position(self, sample):
        return self.samples[sample]


def test_a_preprocessing_step_is_fitted_once_stored_and_replayed(listed, monkeypatch):
    listed(steps.STEPS, Widest)
    traces = ARRAYS["traces"] * np.where(np.isin(range(16), (2, 7, 9)), 5, 1)
    save("known.npz", ARRAYS | {"traces": traces})
    run = study(window="1:")
    model = load_model(run.folder)
    assert [model.preprocessing.position(sample) for sample in range(3)] == [2, 7, 9]
    assert model.predict(traces[:5]).shape == (5, 9) and len(model.scaler.mean) == 3
    assert "the widest three" in build_report([run.folder]).page.read_text()
    (byte,) = json.loads(analyze("attack run --data=known.npz --json"))["secrets"][0]["bytes"]
    assert (byte["standing"], byte["likeliest"][0]) == ("clear", KEY[2])
    monkeypatch.setattr(Widest, "fit", None)
    assert len(study(models=3).rows()) == 3


class Mine(classical.Correlation):
    name = "mine"


def test_a_method_gets_its_control_and_joins_the_verdict(listed):
    listed(classical.CLASSICAL, Mine())
    run = study()
    assert {"mine", "mine+wrong_key"} <= {key.variant for key in run.rows(ATTACKS)}
    assert "mine" in map(method_of, run_verdicts(run)[0].trusted)
    assert ">Mine<" in build_report([run.folder]).page.read_text()


def test_a_network_of_either_study(monkeypatch):
    def two_layers(samples, classes, width):
        return nn.Sequential(nn.Linear(samples, width), nn.ELU(), nn.Linear(width, classes))

    def flat(width, shape, classes):
        return nn.Sequential(nn.Flatten(), two_layers(np.prod(shape), classes, width))

    monkeypatch.setitem(families.FAMILIES, "mine", two_layers)
    monkeypatch.setitem(image_networks.FAMILIES, "mine", flat)
    Path("a.toml").write_text('extends = "mlp_hw"\nnetwork = "mine"\n[custom]\nwidth = 7')
    Path("b.toml").write_text('extends = "mnist_fc"\nnetwork = "mine"\nwidths = 7')
    bars("images.npz")
    run_study("--space=a.toml --data=known.npz --models=1 --epochs=1 --sizes=600 --out=a")
    run_study(
        "--space=b.toml --data=images.npz --attacks=pgd --budgets=9 --epochs=1 --repeats=1 --out=b"
    )
    rows = [json.loads(Path(n, "journal.jsonl").read_text().splitlines()[0]) for n in "ab"]
    assert [row["params"] for row in rows] == [17 * 7 + 8 * 9, 145 * 7 + 8 * 4]
    assert (
        load_model(next(Path("a/models").glob("*/*model0-baseline*"))).network[0].out_features == 7
    )


TARGET = """
    IN = "in", _first_round("twice substituted", SBOX[SBOX]), True
"""
REGULARIZER = """
@dataclass(frozen=True)
class Frozen(Regularizer):
    def objective(self, loss, log_probs, labels, network):
        return 0 * loss

REGULARIZERS["frozen"] = Frozen
"""


def test_a_target_and_a_regularizer():
    """Their names are read when the options are defined, so they go into a copy of the source."""
    for name in ("study", "search_spaces"):
        shutil.copytree(ROOT / name, name)
    shutil.copy(ROOT / "run_study.py", ".")
    leakage, regularizers = Path("study/sca/leakage.py"), Path("study/training/regularizers.py")
    leakage.write_text(leakage.read_text().replace('\n    ID = "id"', f'{TARGET}    ID = "id"'))
    regularizers.write_text(regularizers.read_text() + REGULARIZER)
    keyed = ARRAYS["plaintext"][:, 2] ^ KEY[2]
    traces = np.random.default_rng(0).normal(size=(800, 8))
    traces[:, 3] += np.bitwise_count(SBOX[SBOX[keyed]])
    save("known.npz", ARRAYS | {"traces": traces})
    Path("own.toml").write_text(f'extends = "{tiny_space(Path())}"\nleakage = "in"')
    options = (
        "--space=own.toml --data=known.npz --models=1 --epochs=5 --sizes=600 --remedies=frozen"
    )
    done = subprocess.run(
        [sys.executable, "run_study.py", *options.split(), "--inline", "--out=run"],
        capture_output=True,
        text=True,
    )
    assert verdicts(done.stdout) == ["recovered"], done.stderr
    plain, frozen = map(json.loads, Path("run/journal.jsonl").read_text().splitlines())
    assert (plain["leakage"], frozen["variant"]) == ("in", "frozen")
    assert plain["train_loss"] < frozen["train_loss"] - 0.2
