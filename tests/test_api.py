"""`study.run` and `study.open`, inline. tests/end_to_end has them on Ray."""

import importlib
import inspect
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from ray import cloudpickle
from typer.main import get_command

import study
import study.api.progress
from study.api.functions import as_plugin
from study.cli.run import app
from study.sca.aes import SBOX
from study.sca.leakage import AesTarget, Leakage
from study.studies import make_request
from tests.attack.devices import KEY, acquisition
from tests.builders import bars
from tests.commands import run_study
from tests.scripts import ROOT, assert_same_rows
from tests.studies import tiny_space

ARRAYS = acquisition(800, leaking=[2])
ARRAYS["traces"] = ARRAYS["traces"][:, 15::30]
SMALL = {"models": 2, "epochs": 6, "sizes": [600], "remedies": "none", "inline": True}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    # Saving figures is most of a tiny study's time, and other tests look at them.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.chdir(tmp_path)
    tiny_space(tmp_path)


def small(data=ARRAYS, space="tiny_hw.toml", **options):
    return study.run(space, data, **SMALL | options)


def test_arrays_give_the_rows_of_their_file_in_silence_and_stay_unchanged(capfd):
    arrays = {name: values.copy() for name, values in ARRAYS.items()}
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    threads, generator = torch.get_num_threads(), torch.get_rng_state()
    run = small(arrays, window=(1, 13), average=2)
    assert capfd.readouterr() == ("", "")
    assert handlers == list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    assert torch.get_num_threads() == threads and torch.equal(torch.get_rng_state(), generator)
    assert all((arrays[name] == ARRAYS[name]).all() for name in ARRAYS)
    np.savez("same.npz", **ARRAYS)
    line = "--space=tiny_hw.toml --data=same.npz --window=1:13 --average=2"
    run_study(f"{line} --models=2 --epochs=6 --sizes=600 --remedies=none --out=file")
    assert_same_rows(run.folder, Path("file"))
    assert "none left to do" in run_study(f"{line} --out={run.folder}")


def test_the_results_are_those_of_the_report_and_the_best_network_is_a_network():
    run = study.open(small().folder)
    assert run.verdicts[["target", "verdict"]].to_numpy().tolist() == [["key byte 2", "recovered"]]
    assert run.verdicts["method"][0] in ("template", "correlation") and not run.notes
    assert "key byte 2: recovered" in repr(run)
    page = run.report("elsewhere", score="posterior")
    assert "posterior score" in page.read_text()
    assert list(run.regimes["regime"]) == list(pd.read_csv(page.parent / "regimes.csv")["regime"])
    assert len(run.trials) == 2 and {"template", "ensemble"} <= set(run.attacks["method"])
    model = run.best_network()
    assert model.description["network"]["kind"] == "trained"
    labels = AesTarget(Leakage.HW, 2).true_labels(ARRAYS)[600:700]
    loss = -model.predict(ARRAYS["traces"][600:700])[np.arange(100), labels].mean()
    networks = pd.concat([run.trials, run.attacks.query("method == 'best_epoch'")])
    best = min(
        networks.itertuples(), key=lambda r: min(r.set_tn[0] or 99, r.set_tn_posterior[0] or 99)
    )
    assert loss == pytest.approx(best.val_loss, rel=1e-4)


def test_a_robustness_study_has_the_same_face():
    images = dict(np.load(bars("images.npz")))
    options = {"widths": [2, 8], "budgets": 0.5, "attacks": "pgd", "test_images": 40, "epochs": 8}
    run = study.run("mnist_cnn", images, inline=True, repeats=1, **options)
    assert list(run.trials["width"]) == [2, 8] and len(run.verdicts) == 1
    best = run.regimes.loc[run.regimes["area"].idxmin()]
    network = run.best_network()
    guesses = network(torch.tensor(images["images"][-40:, None] / 255).float()).argmax(1)
    assert sum(each.numel() for each in network.parameters()) == best["params"]
    assert (guesses.numpy() != images["labels"][-40:]).mean() == pytest.approx(best["test_error"])
    assert run.report() == run.folder / "report/index.html"


def test_arguments_are_the_commands_options_and_take_python_values():
    options = {each.name for each in get_command(app).params}
    assert set(inspect.signature(study.run).parameters) == options | {"verbose"}
    typed = {"window": "5:", "byte": "3,all", "key": KEY.tobytes().hex(), "field": ["traces=power"]}
    typed |= {"sizes": "100,2000", "remedies": "l1,L2", "space": "mlp_hw,cnn_hw", "seed": "0"}
    given = {"window": (5, None), "byte": (3, "all"), "key": KEY, "field": {"traces": "power"}}
    given |= {"sizes": np.array([1e2, 2e3]), "remedies": ["l1", "l2"], "seed": np.int64(0)}
    assert make_request(space=["mlp_hw", "cnn_hw"], **given) == make_request(**typed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": 3}, "unknown option 'model'. Did you mean 'models'?"),
        ({"models": 0}, "`models` takes a whole number from 1 to 100,000, and got 0."),
        ({"epochs": 2.5}, "`epochs` takes a whole number"),
        (
            {"test_images": 40},
            "`test_images` does not apply to tiny_hw.toml, a side-channel space.",
        ),
        ({"prune": "no"}, "`prune` takes True or False"),
        ({"prune": True}, "`prune` needs search='optuna'"),
        ({"window": (-5, 3)}, "`window` takes START:STOP"),
        ({"key": 5}, "`key` takes two hexadecimal digits"),
        ({"sizes": 800}, "Lower the largest of `sizes`."),
        ({"data": ARRAYS["traces"]}, "`data` takes a path, or a dict of arrays"),
        ({"data": {**ARRAYS, "key": "2b7e"}}, "data['key'] holds <U4, not numbers"),
        ({"data": {**ARRAYS, "traces": [[1], [1, 2]]}}, "data['traces'] cannot be made"),
        ({"data": {"x": ARRAYS["traces"]}}, "Name it with field={'traces': 'NAME'}."),
    ],
)
def test_a_mistake_is_named_in_pythons_words(changes, message):
    with pytest.raises(study.InputError, match=re.escape(message)) as caught:
        small(**changes)
    assert "--" not in str(caught.value) and not Path("runs").exists()


def test_groups_structured_arrays_and_bytes_are_read(capsys):
    metadata = np.zeros(600, [("plaintext", np.uint8, 16), ("key", np.uint8, 16)])
    metadata["plaintext"], metadata["key"] = ARRAYS["plaintext"][:600], KEY
    texts = [row.tobytes() for row in ARRAYS["plaintext"][600:]]
    attack = {
        "traces": torch.tensor(ARRAYS["traces"][600:]),
        "plaintext": texts,
        "key": KEY.tobytes(),
    }
    data = {"profiling": {"traces": ARRAYS["traces"][:600], "metadata": metadata}, "attack": attack}
    assert small(data, dry_run=True) is None and not Path("runs").exists()
    assert "the attack group, as 2 sets of 100" in capsys.readouterr().out


def test_a_crash_or_a_stop_is_never_silent():
    Path("own.toml").write_text('extends = "tiny_hw.toml"\nnetwork = "custom"')

    class Fragile(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) if len(inputs) == 2 else 1 / 0

    with pytest.warns(UserWarning, match="(?s)2 trainings crashed.*ZeroDivisionError"):
        run = small(space="own.toml", network=lambda samples, classes: Fragile(samples, classes))
    assert "2 trainings crashed" in repr(run)
    with pytest.warns(UserWarning, match="Stopped for `max_hours`, with 0 results saved"):
        small(max_hours=0, out="stopped")


def test_ctrl_c_raises_once_the_tables_are_written(monkeypatch):
    def press(_, progress, row):
        if progress.done:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("study.runner.progress.Observer.on_row", press)
    with pytest.raises(KeyboardInterrupt, match="Repeat the call"):
        small(out="run")
    assert len(pd.read_parquet("run/trials.parquet")) == 1
    assert study.open("run").verdicts["unfinished"].all() and "unfinished" in repr(
        study.open("run")
    )


def test_a_notebook_gets_a_bar(monkeypatch, capsys):
    shell = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "IPython", shell)
        assert study.api.progress.in_notebook()
    monkeypatch.setattr("study.api.progress.in_notebook", lambda: True)
    small()
    assert re.search(r"2 of 2 trainings .* best: the hw", capsys.readouterr().out)


def test_labels_may_be_a_function():
    def low_nibble(fields, byte, guess):
        return np.bitwise_count(SBOX[fields["plaintext"][:, byte] ^ guess] & 15)

    run = small(labels=low_nibble)
    assert set(run.trials["classes"]) == {5} and run.folder.name.endswith("low_nibble")
    assert list(run.verdicts.query("studied")["target"]) == ["custom key byte 2"]


CELL = """
import dataclasses, functools, numpy as np, torch
from torch import nn
@dataclasses.dataclass
class Settings:
    width: int
SETTINGS, POINTS, SPAN, GAIN = Settings(8), torch.tensor([0, 1]), slice(2, 5), np.int64(3)
ACTIVATION, NAMES, TABLE = nn.LeakyReLU(0.1), {"a", "b"}, {"x": np.zeros(4)}
@functools.cache
def depth():
    return 11
class Net(nn.Sequential):
    scale = 7
    def __init__(self, samples, classes):
        super().__init__(*[nn.Linear(samples, SETTINGS.width) for _ in NAMES], nn.ELU(), ACTIVATION)
    @staticmethod
    def cut(traces):
        return GAIN * traces[:, POINTS][:, SPAN] + TABLE["x"] + depth()
def build(samples, classes):
    return Net(samples, classes)
"""
CHANGES = [
    ("Settings(8)", "Settings(9)"),
    ("[0, 1]", "[6, 7]"),
    ("2, 5", "2, 6"),
    ("64(3)", "64(4)"),
]
CHANGES += [("0.1", "0.2"), ('"b"', '"c"'), ("zeros", "ones"), ("11", "12"), ("= 7", "= 8")]
CHANGES += [("nn.ELU", "nn.ReLU"), ("GAIN *", "GAIN +")]


def test_a_notebooks_function_is_known_by_all_that_it_uses():
    def fingerprint(cell):
        exec(cell, names := {"__name__": "__main__"})
        before = as_plugin("network", names["build"]).fingerprint
        cloudpickle.dumps(names["SETTINGS"]), names["build"](4, 9), names["depth"]()
        assert as_plugin("network", names["build"]).fingerprint == before
        return before

    original = fingerprint(CELL)
    assert original == fingerprint(f"unrelated = 1\n\n{CELL}# a comment")
    assert (
        len({original, *(fingerprint(CELL.replace(*each)) for each in CHANGES)}) == len(CHANGES) + 1
    )


def test_a_modules_function_is_known_by_its_files_only_while_they_say_the_same(monkeypatch):
    Path("own.toml").write_text('extends = "tiny_hw.toml"\nnetwork = "custom"')
    Path("my_helper.py").write_text("from torch import nn\nACTIVATION = nn.ReLU")
    Path("my_net.py").write_text(
        "import my_helper\nfrom torch import nn\ndef build(samples, classes):\n"
        "    return nn.Sequential(my_helper.ACTIVATION(), nn.Linear(samples, classes))"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    net = importlib.import_module("my_net")
    run = small(space="own.toml", network=net.build, out="run")
    assert run.best_network(network=net.build).description["classes"] == 9
    np.savez("new.npz", **ARRAYS)
    attack = [sys.executable, ROOT / "analyze.py", "attack", "run", "--data=new.npz"]
    subprocess.run([*attack, "--network=my_net:build"], check=True, capture_output=True)
    assert sys.modules["my_net"] is net
    net.my_helper.ACTIVATION = torch.nn.Tanh
    with pytest.raises(study.InputError, match="The code of `network` differs"):
        small(space="own.toml", network=net.build, out="run")
    with pytest.raises(study.InputError, match="The code of `network` differs"):
        run.best_network(network=net.build)


def test_a_left_out_window_is_not_inherited_in_silence():
    assert list(small(window=np.array([5, 9])).verdicts["verdict"]) == ["no evidence"]
    with pytest.warns(UserWarning, match="options left out are as in .*from5to9"):
        assert "samples 5:9" in repr(small())


def test_the_callers_torch_modes_and_threads_change_no_row():
    options = {"remedies": "dropout", "models": torch.tensor(1), "sizes": np.array(600)}
    plain = small(out="plain", **options)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            small(out="modes", **options)
            assert torch.is_inference_mode_enabled() and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda out: small(out=out, **options), ["first", "second"]))
    for out in ("modes", "first", "second"):
        assert_same_rows(plain.folder, Path(out))


def test_a_file_with_a_neighbour_continues_its_run_in_the_same_process():
    Path("own.toml").write_text('extends = "tiny_hw.toml"\nnetwork = "custom"')
    Path("a_neighbour.py").write_text("from torch.nn import Linear as build")
    Path("own.py").write_text("from a_neighbour import build")
    for models in (1, 2):
        assert len(small(space="own.toml", network="own.py:build", models=models).trials) == models


def test_the_changelogs_step_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.S)
    exec(code, names := {})
    assert names["run"].trials[["profiling_size", "epochs"]].to_numpy().tolist() == [[2000, 2]]
    assert "Name: ge" in capsys.readouterr().out


def test_importing_is_light_and_reading_a_run_needs_neither_torch_nor_ray():
    code = (
        "import sys, study; assert not {'numpy', 'pandas'} & set(sys.modules);"
        f" run = study.open({str(ROOT / 'tests/stored/format1/side_channel')!r});"
        " print(*run.verdicts['verdict']); assert not {'torch', 'ray'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "recovered\n", done.stderr
