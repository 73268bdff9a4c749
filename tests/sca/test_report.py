import csv
import re

import numpy as np
import pandas as pd
import pytest

from study.analysis import load_trials, verdict_table
from study.errors import InputError
from study.sca.report.build import build_report
from tests.analysis.tables import generated, series
from tests.builders import row

NAMES = ["<script>", "=1+1", "a_b%", "$\\frac{"]


@pytest.fixture(scope="module")
def full():
    trials = generated(0, models=6, repeats=2).drop(columns=["run", "score", "byte", "screening"])
    rng = np.random.default_rng(0)
    accuracy = rng.uniform(0.3, 1, len(trials))
    return trials.assign(
        params=10 ** (trials["model"] + 2),
        classes=9,
        train_accuracy=accuracy,
        ge=np.where(trials["tn"].isna(), 9, 1),
    )


def report_of(table, folder, **options):
    table.to_csv(folder / "table.csv", index=False)
    return build_report([folder / "table.csv"], folder / "out", **options).page.parent


def test_a_users_text_stays_text(full, tmp_path):
    named = full.assign(
        space=NAMES[0],
        model=full["model"].map(dict(enumerate([*NAMES, "../x", "y"]))),
        variant=full["variant"].replace("dropout", NAMES[3]),
    )
    out = report_of(named.assign(**{"=cmd": named["model"]}), tmp_path)
    page = (out / "index.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "a_b%" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    lines = [line for path in out.rglob("*.csv") for line in path.read_text().splitlines()]
    cells = {cell for line in csv.reader(lines) for cell in line}
    assert "'=1+1" in cells and not [cell for cell in cells if cell.startswith("=")]
    latex = (out / "latex/trends.tex").read_text()
    assert (
        r"a\_b\%" in latex
        and r"\textless{}script\textgreater{}" in latex
        and r"\$\textbackslash{}frac\{" in latex
    )
    assert set(load_trials(out / "trials.csv")["model"]) >= set(NAMES)
    assert all(path.read_bytes().startswith(b"%PDF") for path in out.glob("figures/*.pdf"))
    assert len(list(out.glob("figures/*.pdf"))) == 4


@pytest.mark.parametrize(
    ("columns", "tables"),
    [
        ([], set()),
        (["tn"], {"trends", "regularization"}),
        (["ge"], {"trends", "regularization"}),
        (["train_accuracy", "classes"], {"regimes"}),
        (
            ["train_accuracy", "params", "tn", "attack_traces"],
            {"regimes", "trends", "regularization"},
        ),
    ],
)
def test_a_table_with_some_columns_gives_what_they_allow(full, tmp_path, columns, tables):
    out = report_of(full[["model", "variant", "repeat", "profiling_size", *columns]], tmp_path)
    assert {path.stem for path in out.glob("*.csv")} & {
        "regimes",
        "trends",
        "regularization",
        "verdicts",
    } == tables
    page = re.sub(r'src="[^"]+"', "", (out / "index.html").read_text())
    assert "No verdict" in page and not re.search(
        r"\b(nan|None|inf)\b|&lt;NA&gt;", page.replace("None of", "")
    )


@pytest.mark.parametrize("status", ["failed", "collapsed", "pruned", "ok"])
def test_a_table_of_one_row_has_a_report(full, tmp_path, status):
    page = (
        report_of(full.head(1).assign(status=status, tn=None, ge=128.5), tmp_path) / "index.html"
    ).read_text()
    assert ("crashed" in page) == (status == "failed")


def test_the_verdict_survives_a_round_trip_through_csv(tmp_path):
    rows = pd.DataFrame([row([40, 90], lead=9.0, tn=65), row([None, 50], model=1, tn=None)])
    rows.to_parquet(tmp_path / "t.parquet")
    page = build_report([tmp_path / "t.parquet"], tmp_path / "out").page
    assert (
        "Key byte 2: recovered" in page.read_text() and "needs 90 attack traces" in page.read_text()
    )
    assert "No verdict" not in page.read_text()
    assert verdict_table(page.parent / "trials.csv")[["verdict", "tn"]].to_numpy().tolist() == [
        ["recovered", 90]
    ]


def test_a_report_replaces_an_earlier_one_and_nothing_else(full, tmp_path):
    out = report_of(full, tmp_path)
    (out / "notes.txt").write_text("mine")
    report_of(full[["model", "variant", "repeat", "profiling_size"]], tmp_path)
    assert (out / "notes.txt").exists() and not (out / "trends.csv").exists()
    with pytest.raises(InputError, match="would overwrite"):
        build_report([out / "trials.csv"], out)
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        build_report([tmp_path / "table.csv"], tmp_path)


def test_a_key_that_one_seed_or_the_other_score_recovers_is_shown(tmp_path):
    rows = pd.DataFrame(series([(None, None, None), (40, None, None)], tn_posterior=np.nan))
    rows.loc[0, "tn_posterior"] = 30
    page = (report_of(rows, tmp_path) / "index.html").read_text()
    assert "1 of 3 seeds, best 40" in page and "with 30 attack traces (posterior score)" in page
    assert "never recovered" not in page
