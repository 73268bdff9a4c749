"""What a command concludes. tests/end_to_end shows that Ray gives the same rows."""

import numpy as np
import pandas as pd
import pytest

from tests.builders import random_fields
from tests.commands import invoke, verdicts
from tests.scripts import SMALL_SPACE


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mlp_hd", "mlp_hw", "cnn_hd"):
        (tmp_path / f"my_{name}.toml").write_text(SMALL_SPACE.replace("mlp_hd", name))


def study(*options):
    return invoke("run_study.py", *" ".join(options).split(), "--out=run")


def test_many_models_on_pure_noise_claim_nothing():
    rng = np.random.default_rng(0)
    fields = random_fields(rng, 500)
    traces = rng.normal(size=(500, 10))
    np.savez("noise.npz", traces=traces, ciphertext=fields["ciphertext"], key=fields["key"])
    output = study(
        "--space=my_mlp_hd.toml --data=noise.npz --models=150 --epochs=3 --sizes=200,400",
        "--attack-sets=1 --attack-traces=100",
    )
    assert verdicts(output) == ["no evidence"]
    assert "does not show that the device is safe" in output and "--models 300 " in output
    assert pd.read_parquet("run/trials.parquet")["model"].nunique() == 150
    under = (pd.read_csv("run/report/regimes.csv")["regime"] == "under").sum()
    assert f"Regimes Of the trainings, {under} under" in " ".join(output.split())


def test_real_software_traces_give_up_their_key_byte_from_a_window(real_data):
    options = "--space=my_mlp_hw.toml --byte=0 --window=130:170 --models=4 --epochs=30"
    data = real_data / "traces/xmega"
    output = invoke("run_study.py", *options.split(), "--remedies=none", "--data", data)
    assert "Verdict on key byte 0 (0x2b)" in output and verdicts(output) == ["recovered"]


def test_several_spaces_attack_a_second_device_under_the_papers_protocol():
    device = ("--device=hardware", "--noise=4", "--profiling=2000", "--attack=2000")
    for seed, name in enumerate(("first.h5", "second.h5")):
        invoke("analyze.py", "simulate", name, *device, f"--seed={seed}")
    output = study(
        "--space=my_mlp_hd.toml,my_cnn_hd.toml --data=first.h5 --attack-data=second.h5",
        "--protocol=paper --models=4 --epochs=3 --sizes=1000,2000",
    )
    table = pd.read_parquet("run/trials.parquet")
    assert output.count("posterior score\n") == 2 and verdicts(output) == ["recovered"]
    assert set(table["network"]) == {"mlp", "cnn"}
    good, swept = (
        set(zip(rows["space"], rows["model"], strict=True))
        for rows in (table.query("screening and ge_posterior < 2"), table.query("not screening"))
    )
    assert good == swept and 0 < len(good) < 8
