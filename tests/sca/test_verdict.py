import numpy as np
import pytest

from study.sca.explanation import explain
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Dataset
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.lead import key_lead
from study.sca.metrics.scores import Score
from study.sca.verdict import Finding, decide, decide_per_target
from study.training.examples import BlockArray
from tests.builders import attack_on, log_softmax, mlp, random_fields, row, train


def test_many_models_on_pure_noise_claim_nothing_though_some_rank_the_key_first():
    sets, target = AttackSets(1, 100, 100, attacks=1), AesTarget(Leakage.HW, 0)
    lucky = 0
    for study in range(4):
        rng = np.random.default_rng(study)
        attack = attack_on(random_fields(rng, 100), target, sets)
        log_prior = class_log_prior(attack.labels, 9)
        outputs = (log_softmax(log_prior + rng.normal(size=(100, 9))) for _ in range(300))
        rows = [
            row([None], model=model) | attack.evaluate(log_probs, log_prior).columns
            for model, log_probs in enumerate(outputs)
        ]
        lucky += sum(each["ge"] == 1 for each in rows)
        assert decide(rows).finding is Finding.NO_EVIDENCE
    assert lucky > 0


def noise(rng, fields, classes):
    return rng.normal(size=(len(fields["key"]), classes))


def heavy_tails(rng, fields, classes):
    return rng.standard_cauchy(size=(len(fields["key"]), classes))


def text_leakage(rng, fields, classes):
    """A function of the texts alone: dependent on the labels, but blind to the key."""
    return (
        rng.normal(size=(256, classes))[fields["plaintext"][:, 1]]
        + rng.normal(size=(256, 1))[fields["ciphertext"][:, 1]]
        * np.bitwise_count(fields["ciphertext"][:, 5:6])
        * np.arange(classes)
        / classes
    )


@pytest.mark.parametrize("outputs", [noise, heavy_tails, text_leakage])
@pytest.mark.parametrize("leakage", [Leakage.HW, Leakage.HD])
def test_the_lead_keeps_its_bound_without_key_leakage(leakage, outputs):
    rng = np.random.default_rng(0)
    target, fields = AesTarget(leakage, 1), random_fields(rng, 3000)
    hypotheses, keyed = target.hypotheses(fields), target.keyed_bytes(fields)
    leads = np.array(
        [key_lead(log_softmax(outputs(rng, fields, 9)), hypotheses, keyed) for _ in range(100)]
    )
    assert leads.max() < 3.8
    assert (leads > 2).mean() < np.exp(-2)


def test_a_learnt_prior_on_few_plaintexts_ranks_the_key_first_but_has_no_lead():
    rng = np.random.default_rng(0)
    fields = random_fields(rng, 2000)
    fields["plaintext"] = fields["plaintext"][rng.integers(16, size=2000)]
    attack = attack_on(fields, AesTarget(Leakage.ID, 0), AttackSets(1, 2000, 1000, attacks=2))
    log_prior = class_log_prior(attack.labels, 256)
    columns = attack.evaluate(
        log_softmax(log_prior + rng.normal(0, 0.1, (2000, 256))), log_prior
    ).columns
    assert columns["ge_posterior"] == 1
    assert decide([row([None]) | columns]).finding is Finding.NO_EVIDENCE


def test_weak_leakage_gives_the_lead_that_theory_expects():
    rng = np.random.default_rng(0)
    target, fields = AesTarget(Leakage.HW, 0), random_fields(rng, 20_000)
    observed = target.true_labels(fields) + rng.normal(0, 30, 20_000)
    log_probs = log_softmax(-((observed[:, None] - np.arange(9)) ** 2) / 1800)
    lead = key_lead(log_probs, target.hypotheses(fields), target.keyed_bytes(fields))
    assert lead == pytest.approx(np.sqrt(20_000 * 2 / 900), abs=2)


def test_the_best_model_is_chosen_on_selection_sets_and_quoted_on_the_others():
    verdict = decide([row([50, 400], model=0, lead=9), row([60, 20], model=1, lead=12)])
    assert (verdict.finding, verdict.attack["model"], verdict.confirmation.tn) == (
        Finding.RECOVERED,
        0,
        400,
    )
    assert "needs 400 attack traces" in explain(verdict)[0]


def test_luck_on_the_selection_sets_does_not_hide_another_models_success():
    verdict = decide([row([50, None], model=0), row([None, 900], model=1, lead=8)])
    assert (verdict.finding, verdict.attack["model"]) == (Finding.RECOVERED, 1)


def test_the_bar_rises_with_the_number_of_things_tried():
    def finding(sets, others):
        rows = [
            row([500] * sets, lead=3.6),
            *(row([None] * sets, model=m + 1) for m in range(others)),
        ]
        return decide(rows).finding

    assert finding(1, 0) is Finding.RECOVERED
    assert finding(1, 500) is Finding.NO_EVIDENCE
    assert finding(2, 500) is Finding.RECOVERED  # chosen on independent traces


def test_a_key_that_is_not_first_leaks_and_either_score_can_recover_it():
    leaking = row(set_ge=[9, 4], lead=6)
    assert (decide([leaking]).finding, decide([leaking]).bits_left) == (Finding.LEAKS, 2)
    verdict = decide([leaking | {"pooled_rank_posterior": 1}])
    assert (verdict.finding, verdict.score) == (Finding.RECOVERED, Score.POSTERIOR)


def side(method, set_tn, origin=None, **changes):
    variant = f"{origin}+{method}" if origin else method
    model = 0 if origin == "baseline" else -1
    return row(set_tn, model=model, variant=variant, method=method, **changes)


@pytest.mark.parametrize(
    ("control", "label"),
    [
        (None, "unconfirmed"),
        ({"lead": 8, "val_pi": 0.1}, "unconfirmed"),
        ({"lead": 3, "val_pi": 0.6}, "unconfirmed"),
        ({"lead": 3, "val_pi": 0.1}, "recovered"),
    ],
)
def test_under_one_key_a_claim_must_beat_its_control(control, label):
    fixed = row([5, 5], lead=9, val_pi=1.0, shared_key=True)
    controls = [side("wrong_key", [50, 50], "baseline", **control)] if control else []
    verdict = decide([fixed, *controls])
    assert verdict.label == label and len(verdict.attacks) == 1
    assert "share one key" in " ".join(explain(verdict))
    assert decide([fixed | {"shared_key": False}, *controls]).label == "recovered"


@pytest.mark.parametrize(
    ("control", "label", "is_trusted"),
    [
        (None, "unconfirmed", False),
        ({"excess_lead": 2.5, "text_pull": 0.0}, "unconfirmed", False),
        ({"excess_lead": 6, "text_pull": 1.5}, "recovered", False),
        ({"excess_lead": 6, "text_pull": 0.2}, "recovered", True),
    ],
)
def test_under_few_keys_only_the_excess_over_held_out_traces_counts(control, label, is_trusted):
    few = row([5, 5], lead=20, needs_control="held_out")
    follower = few | {"model": 1, "set_tn": [4, 4]}
    controls = [side("held_out", [5, 5], "baseline", **control)] if control else []
    verdict = decide([few, follower, *controls])
    assert (verdict.label, verdict.attack) == (label, follower)
    assert verdict.trusted == [few] * is_trusted
    assert ("in a million" in " ".join(explain(verdict))) == (label == "recovered")


def test_under_one_key_a_narrow_lead_must_outlast_the_noise_of_its_control():
    control = side("wrong_key", [None, None], "baseline", lead=0.8, val_pi=0.0)
    attacks = (row([500, 500], lead=lead, val_pi=0.01, shared_key=True) for lead in (3.6, 4.2))
    assert [decide([each, control]).label for each in attacks] == ["unconfirmed", "recovered"]


def test_a_first_release_row_is_confirmed_only_by_a_control_that_found_nothing():
    old = row([5, 5], lead=9, val_pi=1.0, shared_key=True, release="0.1.0")
    quiet, leading = (side("wrong_key", [50, 50], "baseline", lead=z, val_pi=0.1) for z in (1, 3))
    assert decide([old, quiet]).label == "recovered"
    assert "Repeat the study's command" in explain(decide([old, leading]))[1]
    assert decide([old | {"needs_control": "wrong_key"}, leading]).label == "recovered"
    assert decide([old | {"shared_key": False}]).label == "unconfirmed"
    assert decide([old | {"shared_key": False, "simulated": True}]).label == "recovered"


def test_a_control_that_recovers_its_wrong_key_is_no_claim():
    control = side("wrong_key", [5, 5], "baseline", lead=20)
    assert decide([row(), control]).finding is Finding.NO_EVIDENCE


def test_the_verdict_rests_on_the_strongest_kind_and_says_when_that_is_no_network():
    network, template = row([600, 520], lead=7), side("template", [400, 445], lead=8)
    text = " ".join(explain(decide([network, template])))
    assert text.startswith("The hw template attack on 100 traces needs 445 attack")
    assert "beats the networks: it needs 445 traces, and the best network needs 520" in text
    epoch = side("best_epoch", [300, 310], "baseline", lead=9, best_epoch=7)
    text = " ".join(explain(decide([network, template, epoch])))
    assert "model 0 at epoch 7" in text and "beats" not in text


def test_on_a_single_set_a_best_epoch_pays_for_every_epoch_and_bytes_share_the_rate():
    epoch = side("best_epoch", [500], "baseline", lead=4, best_epoch=3)
    assert decide([epoch | {"epochs_trained": 4}]).finding is Finding.RECOVERED
    assert decide([epoch | {"epochs_trained": 200}]).finding is Finding.NO_EVIDENCE
    rows = [row([500, 500], byte=byte, lead=3.5) for byte in range(16)]
    assert decide_per_target(rows[:1])[0].finding is Finding.RECOVERED
    assert {each.finding for each in decide_per_target(rows)} == {Finding.NO_EVIDENCE}


def test_plaintext_bits_alone_recover_a_fixed_key_from_hw_labels():
    """Why `hw` needs a control: these traces hold nothing about the key."""
    rng, target = np.random.default_rng(0), AesTarget(Leakage.HW, 2)
    profiling, attacked = (random_fields(rng, count, key=7) for count in (6000, 2000))
    inputs = [
        BlockArray([np.unpackbits(each["plaintext"][:, 2:3], axis=1)])
        for each in (profiling, attacked)
    ]
    attack = attack_on(attacked, target, AttackSets(2, 1000, 500, 10))
    data = Dataset(inputs[0], target.true_labels(profiling), 9, inputs[1], attack)
    trained = row(shared_key=True) | train(data, mlp(epochs=5), 6000, 0).row
    assert decide([trained]).label == "unconfirmed" and trained["pooled_rank"] == 1


def test_crashes_are_no_evidence_of_anything():
    crashed = row(model=1, status="failed")
    assert decide_per_target([crashed]) == []
    verdict = decide([row(), crashed])
    assert len(verdict.attacks) == 1
    assert "does not show that the device is safe" in " ".join(explain(verdict))
