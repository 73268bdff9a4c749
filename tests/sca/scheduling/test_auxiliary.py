import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from study.analysis import verdict_table
from study.attack.saved import run_verdicts
from study.cli.analyze import app
from study.sca.aes import SBOX
from study.sca.comparison import strongest_by_size
from study.sca.intake.leak_maps import hard_wrong_key
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.network import Network
from study.sca.metrics.scores import selection_merit
from study.sca.report.build import build_report
from study.sca.rows import Kind, RowKey
from study.traces.formats import open_traces
from study.training.host import Host
from tests.attack.devices import KEY, acquisition, save
from tests.builders import dataset, mlp, row
from tests.studies import on_the_masked_device, tiny_study


@pytest.fixture
def study(tmp_path):
    data = save(tmp_path / "known.npz", acquisition(2000, noise=3.0))

    def run(name, **options):
        (tmp_path / name).mkdir(exist_ok=True)
        options = {"sizes": (500, 1000), "window": (60, 90)} | options
        return tiny_study(tmp_path / name, "hw", data=data, **options)

    return run


def attacks(run):
    return pd.read_parquet(run.folder / "attacks.parquet").drop(columns="seconds")


def test_a_study_stopped_after_any_job_ends_with_the_same_auxiliary_attacks(study):
    whole, jobs = study("whole")
    assert set(attacks(whole)["method"]) >= {"template", "correlation", "ensemble", "wrong_key"}
    assert sum(study("pieces", most_jobs=1)[1] for _ in range(jobs + 1)) == jobs
    pd.testing.assert_frame_equal(attacks(study("pieces")[0]), attacks(whole), check_like=True)


def test_more_models_make_the_ensemble_anew_from_the_best_on_the_selection_sets(study):
    study("grown", sizes=(1000,))
    run, _ = study("grown", sizes=(1000,), models=7)
    rows = run.all_rows()
    (ensemble,) = [each for each in rows.values() if Kind.of(each) is Kind.ENSEMBLE]
    best = {}
    for key in sorted(rows, key=lambda key: (selection_merit(rows[key]), key)):
        if Kind.of(rows[key]).is_network:
            best.setdefault(key.origin, key.file_stem)
    assert ensemble["candidates"] == list(best.values())[:5]
    assert ensemble["members"] == ensemble["candidates"][: max(len(ensemble["members"]), 2)]


def test_an_overfitted_networks_best_epoch_is_the_stronger_attack():
    data = dataset(profiling=1000, noise=3.0)
    network = Network(mlp(neurons=200, epochs=60, activation="relu"), seed=0)
    best, result = network.run(data, 1000, Host())
    assert best.row["best_epoch"] < 20 and best.row["val_pi"] > 1.5 * result.row["val_pi"]
    assert selection_merit(row(attack_traces=200) | best.row) < selection_merit(
        row(attack_traces=200) | result.row
    )
    assert result.row["val_loss"] == pytest.approx(result.curves["epochs"]["val_loss"][-1])


def test_the_wrong_key_is_no_neighbour_in_the_s_box_table(tmp_path):
    arrays = acquisition(1000)
    arrays["traces"][:, 80] += np.bitwise_count(SBOX[arrays["plaintext"][:, 2] ^ KEY[2] ^ 1])
    group = open_traces(save(tmp_path / "a.npz", arrays), {}).profiling
    assert hard_wrong_key(group, AesTarget(Leakage.HW, 2)) > 1


def test_on_the_masked_device_only_networks_succeed_and_they_use_both_shares(tmp_path):
    with on_the_masked_device():
        run, _ = tiny_study(tmp_path, "hw", sizes=(8000,), epochs=6, attack_sets=2)
    (verdict,) = run_verdicts(run)
    (best,) = strongest_by_size(verdict).values()
    assert verdict.label == "recovered" and best[Kind.NETWORK]["tn"] < 200
    assert best["template"]["tn"] is best["correlation"]["tn"] is None
    network = next(each for each in verdict.attacks if Kind.of(each).is_network)
    used = run.model(RowKey.of(network)).arrays["attribution"]
    ratios = {name: np.array(values) for name, values in run.snr("tiny_hw").items()}
    assert ratios["labels"].max() < 0.01
    idle = used[np.maximum(ratios["mask"], ratios["masked"]) < 0.5]
    assert min(used[ratios[share].argmax()] for share in ("mask", "masked")) > 5 * max(
        idle.max(), 0
    )
    assert (build_report([run.folder]).page.parent / "figures/attribution-1.pdf").exists()


def test_a_study_of_a_simulated_file_says_so_and_keeps_its_window(tmp_path):
    data = tmp_path / "simulated.h5"
    CliRunner().invoke(app, ["simulate", str(data), "--profiling=300", "--attack=200"])
    options = {"data": data, "models": 1, "sizes": (300,)}
    run, _ = tiny_study(tmp_path, "hw", window=(2, 14), **options)
    assert "These traces are simulated" in build_report([run.folder]).page.read_text()
    assert verdict_table(run.folder)["simulated"].tolist() == [True]
    assert tiny_study(tmp_path, "hw", **options)[1] == 0
