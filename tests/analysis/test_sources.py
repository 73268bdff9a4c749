import pandas as pd
import pytest

from study.analysis import load_trials, sources
from study.errors import InputError
from tests.builders import row

CLEAN = """space,model,profiling_size,params,train_accuracy,attack_traces,tn
mlp_hw,1,50000,14549,0.38,5000,2419
mlp_hw,1,100000,14549,0.3,5000,
"""


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return load_trials(tmp_path / "t.csv")

    return from_text


def test_a_clean_table_reads_as_it_is_written(load):
    columns = ["profiling_size", "params", "train_accuracy", "attack_traces", "tn"]
    assert load(CLEAN)[columns].fillna(-1).to_numpy().tolist() == [
        [50_000, 14_549, 0.38, 5000, 2419],
        [100_000, 14_549, 0.3, 5000, -1],
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        "Results, March\n\n" + CLEAN.replace("\n", ",,\n,,,,,,,,\n\n"),
        CLEAN.replace("space,model,profiling_size", "SPACE, Model ,Profiling Size"),
        CLEAN.replace("14549", '"14,549"').replace("2419", '"2,419"').replace("0.38", "38%"),
        CLEAN.replace(",", ";")
        .replace(".", ",")
        .replace("14549", "14.549")
        .replace("50000", "50 000"),
        CLEAN.replace("5000,\n", "5000,N/A\n"),
        CLEAN.replace("5000,\n", "5000,5000\n"),
        CLEAN.replace("5000,\n", ",5000\n"),
        CLEAN.replace("5000,\n", "5000\n").replace("hw,1,1", "HW,1,1"),
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_the_same(load, saved):
    pd.testing.assert_frame_equal(load(saved), load(CLEAN))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "header with a profiling_size"),
        ("profiling_size,tn\n1,2", "model or params"),
        ("model,profiling_size\n", "no rows"),
        ("model;profiling_size;tn\n1;100;2,419", "line 2: tn '2,419' could be thousands"),
        (CLEAN.replace("50000", "50.000"), "could be thousands"),
        (CLEAN.replace("0.38", "38"), "line 2: train_accuracy 38.0 is not between 0 and 1"),
        (CLEAN.replace("2419", ">5000"), "line 2: tn '>5000' is not a number"),
        (CLEAN.replace("0.38", "0,38"), "line 2 has 8 cells"),
        (CLEAN.replace("100000", "50000"), "line 3 has the same"),
        (CLEAN.replace("hw,1,1", "hw,,1"), "line 3: model is empty"),
        (CLEAN.replace("params", "TN"), "two columns named tn"),
        ("model,profiling_size,tn\n1,10,5000\n1,20,5000", "may be the attack's budget"),
        (CLEAN.replace("2419", "2.419"), "could be thousands"),
        (CLEAN.replace("attack_traces", "attack_trace"), "Did you mean 'attack_traces'"),
        ("model,profiling_size,pooled_rank\n1,10,0", "Ranks count from 1"),
        ("model,profiling_size,status\n1,10,colapsed", "Did you mean 'collapsed'"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(load, saved, message):
    with pytest.raises(InputError, match=message):
        load(saved)


def test_other_encodings_and_oversized_tables_are_refused(load, monkeypatch):
    with pytest.raises(InputError, match="CSV UTF-8"):
        load(CLEAN, "utf-16")
    monkeypatch.setattr(sources, "LARGEST_TABLE", 10)
    with pytest.raises(InputError, match="the limit for a table"):
        load(CLEAN)


def test_parquet_reads_as_csv_does_and_sources_stay_apart(load, tmp_path):
    expected = load(CLEAN)
    pd.read_csv(tmp_path / "t.csv").to_parquet(tmp_path / "u.parquet")
    pd.testing.assert_frame_equal(
        load_trials(tmp_path / "u.parquet").drop(columns="run"), expected.drop(columns="run")
    )
    both = load_trials(tmp_path / "t.csv", tmp_path / "u.parquet", tmp_path / "t.csv")
    assert both["space"].tolist() == ["t.csv/mlp_hw"] * 2 + ["u.parquet/mlp_hw"] * 2


def test_a_table_is_analysed_by_the_score_that_it_has(load, tmp_path):
    assert set(load(CLEAN.replace(",tn", ",tn_posterior"))["score"]) == {"posterior"}
    assert set(load("model,profiling_size,tn,tn_posterior\n1,10,5,7")["score"]) == {"likelihood"}
    assert set(load_trials(tmp_path / "t.csv", score="posterior")["score"]) == {"posterior"}


def test_each_space_has_its_own_score_and_each_byte_its_own_space(load):
    trials = load(
        "space,byte,model,profiling_size,tn,tn_posterior\na,1,1,10,9,\na,2,1,10,8,\nb,1,1,10,,7"
    )
    assert trials["space"].tolist() == ["a byte 1", "a byte 2", "b"]
    assert trials["score"].tolist() == ["likelihood", "likelihood", "posterior"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"pooled_traces": None}, "is empty"), ({"attack_sets": 4}, "one value for each")],
)
def test_a_verdict_is_never_made_from_only_some_rows(tmp_path, change, message):
    pd.DataFrame([row(), row([5, 5], model=1, lead=9) | change]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        load_trials(tmp_path / "t.parquet")
