"""The scheduler and the report on which models more data hurt."""

import dataclasses
import random

import pandas as pd
import pytest

from study import analysis
from study.analysis.schema import normalised
from study.analysis.trends import REGRESSED
from study.sca.planning.settings import ProtocolName
from study.sca.rows import RowKey
from study.sca.tweaks import Tweak
from study.sca.variants import NEW_SEED
from tests.builders import row
from tests.sca.scheduling.test_queue import EXPERIMENTS, SETTINGS, experiment, play

FIVE = dataclasses.replace(SETTINGS, models=5)


def result(training, selection, confirmation=None, posterior=None):
    """TNs on the two sets, with a little seed noise."""
    noise = 1 + training.method.seed % 5 / 100
    both = [selection, confirmation or selection]
    own, other = (row([round(tn * noise) for tn in tns]) for tns in (both, [posterior or 900] * 2))
    own |= {name: value for name, value in other.items() if name.endswith("_posterior")}
    means = {f"tn{end}": sum(own[f"set_tn{end}"]) / 2 for end in ("", "_posterior")}
    return own | means | training.columns


def mixed(training):
    """At 300 traces, model 0 is worse; 1 only on its first seed; 2 only on the confirmation set;
    3 only under the score that an attacker would not use."""
    key = training.key
    if key.profiling_size < 300 or key.variant == "lower_rate":
        return result(training, 100, posterior=200)
    is_first = (key.variant, key.repeat) == ("baseline", 0)
    tns = [(400, 400, 400), (400 if is_first else 100, None, 200), (100, 900, 200), (100, 100, 900)]
    return result(training, *[*tns, (50, 50, 200)][key.model])


def models_with(rows, *variants):
    return {each["model"] for each in rows if each["variant"] in variants}


def trials_of(rows, score="likelihood", **columns):
    table = normalised(pd.DataFrame(rows).drop(columns="journal"))
    return table.assign(run="test", score=score, **columns)


def hurt_in(trials):
    trends = analysis.find_trends(trials).query("variant == 'baseline'")
    return set(trends.loc[trends["trend"].isin(REGRESSED), "model"])


def test_a_seeming_setback_gets_new_seeds_and_only_a_confirmed_one_is_tweaked():
    trainings, rows = play(FIVE, results=mixed)
    assert models_with(rows, NEW_SEED) == {0, 1} and models_with(rows, *Tweak) == {0}
    own = [each for each in trainings if each.key.model == 1]
    new = [each for each in own if each.key.variant == NEW_SEED]
    assert sorted(each.key.profiling_size for each in new) == [200] * 3 + [300] * 3
    assert len({each.method.seed for each in own}) == 4
    assert all(each.method.configuration == own[0].method.configuration for each in new)


@pytest.mark.parametrize("score", ["likelihood", "posterior"])
def test_the_report_agrees_under_either_score(score):
    trials = trials_of(play(FIVE, results=mixed)[1], score)
    assert hurt_in(trials) == {0}
    explanations = analysis.find_trends(trials).query("variant == 'baseline'")["explanation"]
    assert [text.startswith("9") for text in explanations] == [True] + [False] * 4
    assert "3 new seeds do not confirm" in explanations.iloc[1]
    tweaks = analysis.compare_tweaks(trials)
    assert tweaks["hurt"].all() and tweaks.query("repaired")["variant"].tolist() == ["lower_rate"]
    assert (
        "2 of 5 models seemed worse at a larger size, and more data hurt 1"
        in (analysis.paper_observations(trials)["evidence"][0])
    )
    regressed = analysis.hyperparameter_effects(trials).query("outcome == 'regressed'")
    assert set(regressed.groupby("hyperparameter")["with_outcome"].sum()[["batch_size"]]) == {1}


def test_new_seeds_stay_out_of_the_statistics_over_models():
    trials = trials_of(play(FIVE, results=mixed)[1])
    without = trials[trials["variant"] != NEW_SEED]
    for table in (analysis.compare_regularizers, analysis.data_effect):
        pd.testing.assert_frame_equal(table(trials), table(without))


def test_the_papers_protocol_goes_by_the_posterior_in_both():
    _, rows = play(dataclasses.replace(FIVE, protocol=ProtocolName.PAPER), results=mixed)
    assert models_with(rows, *Tweak) == hurt_in(trials_of(rows, protocol="paper")) == {0, 3}


def test_tweaks_of_a_run_without_new_seeds_repair_no_hurt_model_until_it_goes_on():
    old = [each for each in play(FIVE, results=mixed)[1] if each["variant"] != NEW_SEED]
    assert not hurt_in(trials_of(old)) and not analysis.compare_tweaks(trials_of(old))["hurt"].any()
    trainings, rows = play(FIVE, old, results=mixed)
    assert {each.key.variant for each in trainings} == {NEW_SEED}
    assert hurt_in(trials_of(rows)) == {0}


def test_without_remedies_nothing_follows_the_sweep():
    _, rows = play(dataclasses.replace(FIVE, remedies=()), results=mixed)
    assert {each["variant"] for each in rows} == {"baseline"}


def test_later_repeats_keep_the_new_seeds_and_the_finding():
    _, stored = play(FIVE, results=mixed)
    trainings, rows = play(dataclasses.replace(FIVE, repeats=3), stored, results=mixed)
    assert len(set(map(RowKey.of, rows))) == len(rows) and hurt_in(trials_of(rows)) == {0}
    assert {each.key.repeat for each in trainings if each.key.model == 0} == {1, 2}
    seeds = {(each.key.variant, each.method.seed) for each in trainings if each.key.model == 1}
    assert len({seed for variant, seed in seeds if variant != "dropout"}) == 2 + 3


def test_a_crashed_new_seed_decides_nothing_and_is_retried():
    def crashing(training):
        crashes = (training.key.variant, training.key.repeat) == (NEW_SEED, 2)
        return {**training.columns, "status": "failed"} if crashes else mixed(training)

    _, stored = play(FIVE, results=crashing)
    assert not models_with(stored, *Tweak) and not hurt_in(trials_of(stored))
    assert models_with(play(FIVE, stored, results=mixed)[1], *Tweak) == {0}


def few_configurations():
    ranges = {name: values[:1] for name, values in experiment("mlp_hw").space.ranges.items()}
    space = dataclasses.replace(experiment("mlp_hw").space, ranges=ranges | {"neurons": [5, 9, 20]})
    return [dataclasses.replace(EXPERIMENTS[0], space=space)]


def noisy(training):
    """Twenty neurons are hurt at 300 traces, under seed noise that hides it at times."""
    rng = random.Random(str(training.key))
    is_hurt = (training.columns["neurons"], training.key.profiling_size) == (20, 300)
    return result(training, round(rng.lognormvariate(4 + is_hurt, 0.4)))


@pytest.mark.parametrize("seed", range(6))
def test_twins_share_one_verdict_whatever_the_order_and_wherever_the_run_stops(seed):
    settings = dataclasses.replace(SETTINGS, models=7)
    options = {"results": noisy, "experiments": few_configurations()}
    expected = sorted(each.key for each in play(settings, **options)[0])
    stop = len(expected) * (seed + 2) // 8
    _, stored = play(settings, stop_after=stop, seed=seed, **options)
    random.Random(seed).shuffle(stored)
    _, rows = play(settings, stored, seed=seed + 1, **options)
    assert sorted(map(RowKey.of, rows)) == expected
    widths = {each["model"]: each["neurons"] for each in rows}
    wide = {model for model, neurons in widths.items() if neurons == 20}
    assert len(wide) > 1 and models_with(rows, *Tweak) == hurt_in(trials_of(rows)) == wide
    retrained = [widths[model] for model in models_with(rows, NEW_SEED)]
    assert sorted(retrained) == [5, 9] and len(widths) - len(wide) > 2
    trends = analysis.find_trends(trials_of(rows)).query("variant == 'baseline'")
    assert (trends.groupby(trends["model"].map(widths))["explanation"].nunique() == 1).all()
