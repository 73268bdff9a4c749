"""Each network beside the strongest attack and the optimum."""

from pathlib import Path

import pandas as pd
import pytest

from study.analysis.regimes import DEFAULT_RULE
from study.analysis.schema import normalised
from study.analysis.sources import Source
from study.sca.report import yardstick
from study.sca.report.build import build_report
from study.sca.report.findings import Findings
from tests.builders import row

OPTIMUM = {"leakage": "hw", "val_pi": 1.0, "set_ge": [1, 1], "set_tn": [2, 5]}
OPTIMUM |= {"attack_traces": 1000, "attack_sets": 2, "selection_sets": 1}


def network(set_tn, **columns):
    return row(set_tn, **{"attack_traces": 1000, "leakage": "hw", "val_pi": 0.1} | columns)


def mixture(set_tn, **columns):
    own = {"journal": "attacks", "method": "mixture", "variant": "mixture", "model": -1}
    return network(set_tn, **own | {"lead": 9.0, "val_pi": 0.8} | columns)


def findings(networks, attacks=(), optimum=None):
    manifest = {"optimum": {"key byte 2": optimum}} if optimum else {}
    source = Source("run", Path(), normalised(pd.DataFrame(networks)), None, manifest, attacks)
    return Findings.of([source], DEFAULT_RULE, None)


def test_the_best_is_chosen_on_the_selection_sets_and_quoted_on_the_others():
    smaller = network([90, 400], profiling_size=50)
    found = findings(
        [network([60, 150]), smaller, network([70, 20], model=1)], [mixture([7, 10])], OPTIMUM
    )
    text, table = yardstick.summary(found), found.tables["networks"]
    assert "model 0 on" in text and "needs 150 traces: 15 times the 10 of the strongest" in text
    assert "needs 5 traces, so the network needs 30 times as many" in text
    assert "12% of the strongest attack's 0.800, and 10% of the optimum's 1.000" in text
    assert list(table["strongest_tn_ratio"]) == [15, 2, 40]
    assert list(table["optimum_tn_ratio"]) == [30, 4, 80]
    assert set(table["strongest_tn"]) == set(found.tables["verdicts"]["tn"])
    shown = yardstick.leading_table(found.yardsticks[0]).frame()
    assert list(shown["TN"]) == ["10", "5", "150", "20"]


def test_a_key_that_holds_gives_only_a_bound():
    found = findings([network([None, None])], [mixture([7, 10])])
    assert "does not recover the key in 1,000 traces" in yardstick.summary(found)
    assert "at least 100 times the 10" in yardstick.summary(found)
    (line,) = found.tables["networks"].to_dict("records")
    assert pd.isna(line["tn"]) and (line["strongest_bound"], line["strongest_tn_ratio"]) == (
        "≥",
        100,
    )


@pytest.mark.parametrize(
    ("set_tn", "bound"), [([90, 90, 300, 300], "≤"), ([90, 90, 300, None], None)]
)
def test_a_yardstick_that_is_a_bound_itself(set_tn, bound):
    strongest = mixture([9, 9, 200, None], set_ge=[1, 1, 1, 2.5], pooled_rank=1)
    (line,) = findings([network(set_tn)], [strongest]).tables["networks"].to_dict("records")
    assert (line["strongest_bound"], line["strongest_tn_ratio"]) == (bound, bound and 0.5)


def test_information_on_other_labels_is_not_compared():
    found = findings([network([60, 150])], [mixture([7, 10], leakage="id")], OPTIMUM)
    assert "not comparable with the strongest attack's on id labels" in yardstick.summary(found)
    assert found.tables["networks"]["strongest_pi_share"].isna().all()
    for leakage, share in {"id": 0.1, "sbox_hd": None}.items():
        table = findings([network([60, 150], leakage=leakage)], optimum=OPTIMUM).tables["networks"]
        assert list(table["optimum_pi_share"]) == [share]


@pytest.mark.parametrize("columns", [{"lead": 1.0}, {"lead": 9.0, "needs_control": "held_out"}])
def test_without_a_verdict_for_it_no_network_is_said_to_need_traces(columns):
    found = findings([network([60, 150], **columns)])
    assert yardstick.summary(found).startswith("No attack is shown to recover the key")
    assert "150" not in yardstick.summary(found)
    assert found.tables["networks"]["strongest_tn"].isna().all()


def test_a_network_that_the_text_may_explain_is_marked():
    unconfirmed = network([5, 5], lead=9.0, needs_control="held_out")
    assert "No control" in yardstick.summary(findings([unconfirmed], [mixture([7, 10])]))


def test_a_large_plain_table_without_information(tmp_path, without_figures):
    rows = [row([40 + n, 90 + n], model=n, lead=9.0, space="<b>") for n in range(500)]
    pd.DataFrame(rows).drop(columns="val_pi", errors="ignore").to_parquet(tmp_path / "t.parquet")
    report = build_report([tmp_path / "t.parquet"], tmp_path / "out")
    page, (own,) = report.page.read_text(), report.findings.yardsticks
    assert "needs 90 traces, and is the strongest attack here" in page and "<b>" not in page
    assert "PI, bits" not in page and "All 500 models" in page
    assert len(yardstick.leading_table(own).rows) == 11
    assert list(pd.read_csv(tmp_path / "out/networks.csv")["tn"]) == list(range(90, 590))
