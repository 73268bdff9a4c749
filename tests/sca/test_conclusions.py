"""The report's first screen, in words."""

import pandas as pd
import pytest

from study.analysis.regimes import DEFAULT_RULE
from study.analysis.sources import load_sources
from study.sca.leakage import Leakage
from study.sca.metrics.attack_sets import AttackSets
from study.sca.report import page_tables, wording
from study.sca.report.advice import next_steps
from study.sca.report.findings import Findings
from tests.analysis.tables import generated, series
from tests.analysis.test_remedies import losing
from tests.builders import dataset, mlp, train
from tests.studies import tiny_study


@pytest.fixture
def findings_of(tmp_path):
    def make(rows):
        table = pd.DataFrame(rows).drop(columns=["run", "score"], errors="ignore")
        table.to_csv(tmp_path / "t.csv", index=False)
        return Findings.of(load_sources([tmp_path / "t.csv"]), DEFAULT_RULE, None)

    return make


@pytest.mark.parametrize(
    ("models", "text"),
    [
        (8, "dropout lost 21 keys and gained none in 24 trainings: by that count it hurts."),
        (4, "dropout lost 9 keys and gained none in 12 trainings: undecided on 4 models."),
    ],
)
def test_the_keys_lead_and_a_meaningless_interval_is_left_out(findings_of, models, text):
    assert wording.remedies(findings_of(losing(models))) == text


def test_a_remedy_that_helps_still_names_its_lost_keys_and_no_remedy_is_left_out(findings_of):
    effects = {"dropout": 0.5, "l1": 1.0, "l2": 1.0, "input_noise": 1.0, "batch_norm": 1.0}
    findings = findings_of(generated(0, 12, effects, typical=5000, noise=0.6))
    rows, text = findings.overall_remedies.set_index("variant"), wording.remedies(findings)
    gained, lost = rows.loc["dropout", ["keys_gained", "keys_lost"]]
    assert lost and text.startswith(f"dropout gained {gained} keys and lost {lost} in 48 trainings")
    rest = rows[[f"{name} " not in text for name in rows.index]]
    fewer = min(rest["keys_gained"].sum(), rest["keys_lost"].sum())
    assert "The 2 other comparisons" in text and f" {fewer} in 96 trainings" in text


def test_only_hurt_models_count_as_repaired(findings_of):
    rows = series([(500, 510, 490), (None,) * 3], model=0, variant="new_seed")
    for model in (0, 1):
        rows += series([500, None], model=model, variant="baseline")
        rows += series([0, 300], model=model, variant="lower_rate")[1:]
    findings = findings_of(rows)
    assert "1 lost the key at some size and 1 showed no clear" in wording.more_data(findings)
    assert wording.remedies(findings) == "A small change repaired 1 of 1 hurt model."
    for model, hurt in ((0, True), (1, False)):
        (line,) = page_tables.tweak_table(findings, hurt).rows
        assert line[0].text == f"table {model}"
    assert "repaired" not in wording.remedies(findings_of(rows[6:]))


def test_a_width_sweep_is_no_part_of_the_answer_on_more_data(findings_of):
    drawn = series([900, 300], space="s", search="random")
    widths = series([300, 900], space="s~widths", search="widths")
    assert wording.more_data(findings_of(drawn + widths)) == wording.more_data(findings_of(drawn))


def test_a_slow_learner_is_told_from_a_plateau():
    data = dataset(Leakage.ID, 300, sets=AttackSets(2, 50, 20, attacks=1))
    slow, stuck = (
        mlp(learning_rate=1e-4, epochs=8),
        mlp(learning_rate=1, activation="relu", epochs=40),
    )
    assert train(data, slow, 300, 0).row["late_loss_fall"] > 1e-4
    assert train(data, stuck, 300, 0).row["late_loss_fall"] == 0


def test_following_the_advice_to_train_longer_ends_it(tmp_path):
    def advice(epochs):
        options = {"models": 1, "sizes": (100,), "attack_traces": 20, "out": tmp_path / str(epochs)}
        run, _ = tiny_study(tmp_path, "id", epochs=epochs, **options)
        findings = Findings.of(load_sources([run.folder]), DEFAULT_RULE, None)
        return dict(next_steps(findings)).get("Train longer")

    assert advice(6).endswith("with --epochs 24 and another --out.")
    assert advice(24) is None
