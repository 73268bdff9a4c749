import json
import math

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from study.errors import InputError
from study.records.migration import FORMAT_VERSION
from study.records.rows import Result
from study.records.writer import RunWriter, check_folder, locked
from study.sca.records import SideChannelRun
from study.sca.rows import ATTACKS, RowKey
from tests.builders import row


@pytest.fixture
def run(tmp_path):
    return SideChannelRun(tmp_path / "run")


def writer(run, version=FORMAT_VERSION):
    return RunWriter(run, {"format_version": version})


def test_the_last_line_per_key_wins_and_the_journal_is_strict_json(run):
    records = writer(run)
    for each in (row(status="failed"), row(model=1, val_loss=math.nan, tn=None), row([5, None])):
        records.add(Result(each))
    records.write_tables()
    assert b"NaN" not in run.journal_path().read_bytes()
    table = pd.read_parquet(run.folder / "trials.parquet")
    assert table["status"].tolist() == ["ok", "ok"] and table["tn"].dtype == float
    np.testing.assert_equal(table["set_tn"][0], [5, np.nan])


def test_a_journal_cut_at_any_byte_keeps_its_whole_rows_and_resumes(run):
    records = writer(run)
    records.add(Result(row(model=0)))
    first = run.journal_path().stat().st_size
    records.add(Result(row(model=1)))
    content = run.journal_path().read_bytes()
    for length in (*range(first - 1, len(content), 37), len(content) - 1):
        run.journal_path().write_bytes(content[:length])
        kept = [0, 1] if length == len(content) - 1 else [0]
        assert [key.model for key in run.rows()] == kept
        writer(run).add(Result(row(model=2)))
        assert [
            json.loads(line)["model"] for line in run.journal_path().read_text().splitlines()
        ] == [*kept, 2]


def test_damage_inside_the_journal_is_named(run):
    writer(run).add(Result(row()))
    run.journal_path().write_bytes(b'{"space"\n' + run.journal_path().read_bytes())
    with pytest.raises(InputError, match="line 1 is damaged"):
        run.rows()


def test_weights_of_the_five_best_on_selection_sets_are_kept_across_restarts(run):
    for model, tn in enumerate([50, 10, 40, 20, 60, 30, 45]):
        writer(run).add(Result(row([tn, 100 - tn], model=model), weights={"w": np.full(2, model)}))
    kept = [model for model in range(7) if run.weights_path(RowKey.of(row(model=model))).exists()]
    assert kept == [1, 2, 3, 5, 6]
    assert safetensors.numpy.load_file(run.weights_path(RowKey.of(row(model=3))))["w"][0] == 3


def test_auxiliary_attacks_have_their_own_journal_and_a_better_epoch_replaces_the_last(run):
    rows = [
        row([20, 20], variant="baseline+best_epoch", method="best_epoch"),
        row([30, 30]),
        row([90, 90], model=-1, variant="template", method="template"),
        row([10, 10], variant="baseline+wrong_key", method="wrong_key"),
    ]
    for each in rows:
        has_weights = each.get("method") != "wrong_key"
        writer(run).add(Result(each, weights={"w": np.ones(1)} if has_weights else {}))
    assert list(run.rows().values()) == [rows[1]] and len(run.rows(ATTACKS)) == 3
    assert [bool(run.model(RowKey.of(each))) for each in rows] == [True, False, True, False]


def test_a_second_driver_is_refused(run):
    with locked(run), pytest.raises(InputError, match="Another study is running"), locked(run):
        pass


def test_a_folder_that_holds_something_else_is_refused(run):
    run.folder.mkdir()
    check_folder(run)
    (run.folder / "thesis.tex").touch()
    with pytest.raises(InputError, match="something other than a run"):
        check_folder(run)


def test_a_newer_format_is_refused(run):
    writer(run, version=FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="Upgrade"):
        run.manifest()
