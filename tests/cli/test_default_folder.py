"""Without --out, which run does a command continue?"""

from pathlib import Path

import pytest

from study.errors import InputError
from study.studies import make_request
from tests.attack.devices import acquisition, save
from tests.commands import run_study
from tests.studies import tiny_space


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(existing, space="mlp_hw", **options):
    for name in existing:
        Path("runs", name).mkdir(parents=True, exist_ok=True)
        Path("runs", name, "study.json").touch()
    return make_request(space=space, data="a.h5", **options).folder.name


@pytest.mark.parametrize(
    ("existing", "options", "expected"),
    [
        ([], {"byte": 5, "window": "3:", "seed": 1}, "mlp_hw-a-from3toend-byte5-seed1"),
        (["mlp_hw-a-from3to9-byte5"], {}, "mlp_hw-a-from3to9-byte5"),
        (["mlp_hw-a-from3to9-byte5"], {"byte": "all"}, "mlp_hw-a-from3to9-byte5"),
        (["mlp_hw-a-from3to9-byte5"], {"window": "3:9"}, "mlp_hw-a-from3to9-byte5"),
        (["mlp_hw-a-from3to9-byte5"], {"byte": 0}, "mlp_hw-a-byte0"),
        (["mlp_hw-a-from3to9-byte5"], {"window": "0:"}, "mlp_hw-a-from0toend"),
        (["mlp_hw-a-byte5", "mlp_hw-a"], {}, "mlp_hw-a"),
        (["mlp_hw-a-byte5-optuna", "mlp_hw-a-byte15"], {"byte": 5}, "mlp_hw-a-byte5-optuna"),
        (["mlp_hw-a-seed1", "mlp_hw-a-paper"], {"seed": 0, "protocol": "standard"}, "mlp_hw-a"),
        (["mlp_hw-a-b-byte5", "mlp_hw-ab-byte5", "mlp_hw-a-byte5-own_labels"], {}, "mlp_hw-a"),
        (["mnist_fc-a-linf"], {"space": "mnist_fc"}, "mnist_fc-a-linf"),
        (["mnist_fc-a-linf"], {"space": "mnist_fc", "norm": "l2"}, "mnist_fc-a"),
    ],
)
def test_only_options_that_are_left_out_may_differ(existing, options, expected):
    assert folder(existing, **options) == expected


def test_several_candidates_are_named():
    with pytest.raises(InputError, match=r"runs/mlp_hw-a-byte0 and runs/mlp_hw-a-byte5.*--out"):
        folder(["mlp_hw-a-byte5", "mlp_hw-a-byte0"])


def test_leaving_out_the_byte_and_the_window_continues_the_run_and_says_so(without_figures):
    save("a.npz", acquisition(300, leaking=[2]))
    line = f"--space={tiny_space(Path())} --data=a.npz"
    run_study(f"{line} --byte=5 --window=160:170 --models=1 --epochs=1 --sizes=200 --remedies=none")
    output = run_study(line)
    assert "none left to do" in output and "samples 160:170" in output and "key byte 5" in output
    assert "The options left out are as in" in output and len(list(Path("runs").iterdir())) == 1
