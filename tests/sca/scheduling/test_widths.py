from itertools import product
from unittest import mock

import pytest

from study.errors import InputError
from study.sca.metrics.scores import selection_merit
from study.sca.report.build import build_report
from study.sca.rows import Kind
from tests import studies

ONE_MODEL = """
extends = "mlp_{leakage}"
dense_layers = 1
neurons = 20
activation = "elu"
initializer = "he_uniform"
optimizer = "adam"
batch_size = 50
learning_rate = 5e-3
"""
SMALL = {"epochs": 2, "sizes": (100, 200), "attack_traces": 50, "attack_sets": 2}
SWEEP = "tiny_hw~widths"


def study(folder, space=studies.TINY_SPACE, **options):
    with mock.patch.object(studies, "TINY_SPACE", space):
        return studies.tiny_study(folder, "hw", **SMALL | options)


def swept(run):
    return {key: row for key, row in run.rows().items() if key.space == SWEEP}


def without_time(rows):
    return {key: row | {"seconds": 0} for key, row in rows.items()}


def test_one_configuration_is_trained_at_every_width_size_and_seed_with_no_screen(tmp_path):
    run, _ = study(tmp_path, ONE_MODEL, models=None, widths=(8, 2, 4), remedies="dropout,tweaks")
    rows = run.rows()
    wanted = product([2, 4, 8], ["baseline", "dropout"], range(3), [100, 200])
    assert {key[2:] for key in rows} == set(wanted) and rows == swept(run)
    samples = run.manifest()["data"]["samples"]
    for key, row in rows.items():
        assert row["params"] == (samples + 1) * key.model + (key.model + 1) * 9
        assert row["search"] == "widths" and not row["screening"]
    assert Kind.CLASSICAL in set(map(Kind.of, run.all_rows().values()))
    report = build_report([run.folder])
    assert len(report.findings.tables["peaks"]) == 4 and len(report.findings.tables["widths"]) == 12
    assert not report.findings.sources[0].is_unfinished
    page = report.page.read_text()
    assert "Double descent?" in page and "tiny_hw with neurons = 2, 4 and 8" in page
    assert len(list(report.page.parent.glob("figures/*-sweep*.png"))) == 2


def test_a_sweep_grows_and_goes_on_without_its_options(tmp_path):
    (whole := tmp_path / "whole").mkdir()
    options = {"space": ONE_MODEL, "models": None}
    study(tmp_path, widths=(4,), repeats=1, **options)
    study(tmp_path, widths=(2,), repeats=2, most_jobs=2, **options)
    run, _ = study(tmp_path, **options)
    at_once, _ = study(whole, widths=(2, 4), repeats=2, **options)
    assert without_time(run.rows()) == without_time(at_once.rows()) and len(run.rows()) == 8
    assert study(tmp_path, **options)[1] == 0


def test_a_search_sweeps_its_best_model_and_keeps_it_when_extended(tmp_path):
    def configuration(row):
        return row["learning_rate"], row["initializer"], row["optimizer"]

    def best(run):
        rows = [row for key, row in run.rows().items() if key.space != SWEEP]
        return configuration(min(rows, key=selection_merit))

    run, _ = study(tmp_path, models=2, widths=(3,), repeats=1)
    first = best(run)
    assert {configuration(row) for row in swept(run).values()} == {first}
    assert {key.variant for key in run.all_rows() if key.space == SWEEP}.isdisjoint({"template"})
    run, _ = study(tmp_path, models=12, widths=(5,))
    assert best(run) != first, "the extension should find a better model"
    assert [configuration(row) for row in swept(run).values()] == [first] * 4


def test_a_space_without_a_width_is_refused(tmp_path):
    linear = ONE_MODEL.replace("dense_layers = 1", "dense_layers = 0")
    with pytest.raises(InputError, match="--widths sets the neurons"):
        study(tmp_path, linear, widths=(2, 4))
    assert not (tmp_path / "run" / "study.json").exists()
