import json
import re
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

from study.cli.analyze import app
from study.sca.leakage import AesTarget, Leakage
from study.sca.metrics.attack_sets import AttackSets
from tests.attack.devices import acquisition, save
from tests.builders import log_softmax

ARRAYS = acquisition(1200, "hd", noise=6.0)
BINOMIAL = np.log(np.array([1, 8, 28, 56, 70, 56, 28, 8, 1]) / 256)
LOGITS = BINOMIAL - (ARRAYS["traces"][:, [15 + 30 * 5]] - np.arange(9)) ** 2 / 72


def rank(folder, outputs, *options, status=0):
    np.save(folder / "outputs.npy", outputs)
    data = save(folder / "traces.npz", ARRAYS)
    arguments = ["rank", f"--predictions={folder / 'outputs.npy'}", f"--data={data}", *options]
    result = CliRunner().invoke(app, [*arguments, "--leakage=hd", "--byte=5"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in options else result.output


def test_the_figures_equal_a_naive_ranking(tmp_path):
    figures = rank(tmp_path, LOGITS, "--json", "--attack-sets=1", "--attack-traces=60")
    scores = np.take_along_axis(log_softmax(LOGITS), AesTarget(Leakage.HD, 5).hypotheses(ARRAYS), 1)
    totals = scores[AttackSets(1, 1200, 60).draws(0, 0)].sum(axis=1)
    ranks = 1 + (totals > totals[:, :1]).sum(axis=1)
    assert figures["ge_posterior"] == pytest.approx(ranks.mean(), abs=0.05)
    assert figures["sr_posterior"] == pytest.approx((ranks == 1).mean())
    assert figures["tn"] is None and 2 < figures["ge"] < figures["ge_posterior"]


def test_logits_probabilities_and_their_logarithms_agree(tmp_path):
    log_probs = log_softmax(LOGITS)
    forms = (LOGITS + 7, log_probs, np.exp(log_probs), np.exp(log_probs).astype(np.float16))
    forms += (-log_probs, 100 * np.exp(log_probs))
    needed = [rank(tmp_path, each, "--json")["tn"] for each in forms]
    assert needed == pytest.approx([needed[0]] * len(forms), rel=0.02) and needed[0] < 300


def test_one_zero_probability_does_not_lose_the_key_for_good(tmp_path):
    labels = AesTarget(Leakage.HD, 5).true_labels(ARRAYS)
    certain = np.eye(9)[labels]
    certain[700] = np.roll(certain[700], 1)
    assert rank(tmp_path, certain, "--json")["ge"] == 1


def test_constant_outputs_tie_all_guesses(tmp_path):
    assert "all guesses tie" in rank(tmp_path, np.tile(BINOMIAL, (1200, 1)))
    figures = rank(tmp_path, np.tile(BINOMIAL, (1200, 1)), "--json")
    assert (figures["status"], figures["ge"], figures["tn"]) == ("collapsed", 128.5, None)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (LOGITS[:-1], "a row for each of the 1,200 traces"),
        (LOGITS.T, "a column for each of the 9"),
        (LOGITS.argmax(axis=1), "a column per class"),
        (np.where(np.arange(1200)[:, None] == 3, np.nan, LOGITS), "row 3"),
        (1 / (1 + np.exp(-LOGITS - 2)), "adds up to"),
        (np.array([{}]), "cannot be read"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(tmp_path, outputs, message):
    assert re.search(rf"{message}\b", rank(tmp_path, outputs, status=2))


def test_a_bias_for_some_classes_does_not_hide_the_key(tmp_path):
    biased = LOGITS + np.random.default_rng(0).normal(0, 3, 9)
    plain, figures = (rank(tmp_path, each, "--json") for each in (LOGITS, biased))
    assert figures["tn_posterior"] is None and figures["tn"] < 1.2 * plain["tn"]


def test_a_fixed_text_in_half_of_the_traces_is_not_taken_for_the_models_prior(tmp_path):
    target, rng = AesTarget(Leakage.HD, 5), np.random.default_rng(0)
    fixed = np.flatnonzero(target.true_labels(ARRAYS) == 1)[0]
    rows = np.where(rng.random(1200) < 0.5, fixed, np.arange(1200))
    arrays = {name: each[rows] if len(each) == 1200 else each for name, each in ARRAYS.items()}
    arrays["traces"] = ARRAYS["traces"]
    seen = target.true_labels(arrays) + rng.normal(0, 4, 1200)
    likelihoods = -((seen[:, None] - np.arange(9)) ** 2) / 32
    with mock.patch.dict(ARRAYS, arrays):
        figures, best = (rank(tmp_path, likelihoods + prior, "--json") for prior in (BINOMIAL, 0))
    assert figures["tn"] == pytest.approx(best["tn_posterior"], rel=0.05)
