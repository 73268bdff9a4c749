import dataclasses
import random

import pytest

from study.engine.guided import RANDOM_MODELS, OptunaGuide
from study.sca.leakage import AesTarget
from study.sca.planning.experiment import Experiment
from study.sca.planning.settings import ProtocolName, Settings
from study.sca.planning.space_file import load_space
from study.sca.rows import RowKey
from study.sca.scheduling.queue import JobQueue
from study.sca.scheduling.selection import is_good
from study.sca.tweaks import Tweak
from study.traces.preprocessing.pipeline import Preprocessing
from tests.builders import row

SETTINGS = Settings(0, 12, 4, (100, 200, 300), 100, 1, ("dropout", "tweaks"))


def experiment(name):
    space = load_space(name)
    return Experiment(space, AesTarget(space.leakage, 2), Preprocessing.cutting((0, 50)), 50)


EXPERIMENTS = [experiment("cnn_hw")]


def outcome(training):
    """Model 3 is good, 7 is good until 300 traces, and the others get better with their number."""
    key = training.key
    if key.model == 3 or (key.model == 7 and key.profiling_size < 300):
        return row([50, 50], **training.columns)
    return row(set_ge=[100 - key.model, 3 + key.model], **training.columns)


def play(
    settings=SETTINGS,
    stored=(),
    stop_after=None,
    seed=0,
    results=outcome,
    experiments=EXPERIMENTS,
    guides=None,
    workers=3,
):
    """Finishes trainings in a random order, and returns them with all rows."""
    queue = JobQueue(experiments, settings, stored, guides)
    rng, running, trainings, rows = random.Random(seed), [], [], list(stored)
    while not queue.finished and len(trainings) != stop_after:
        while len(running) < workers and (training := queue.take(workers)):
            running.append(training)
        trainings.append(running.pop(rng.randrange(len(running))))
        rows.append(results(trainings[-1]))
        queue.record(rows[-1])
    return trainings, rows


def swept(rows):
    return {each["model"] for each in rows if not each["screening"]}


def test_good_and_promoted_models_are_swept_with_one_seed_and_configuration():
    trainings, rows = play()
    assert swept(rows) == {3, 7, 11}
    own = [each for each in trainings if each.key.model == 3]
    assert {(each.key.variant, each.key.profiling_size) for each in own} == {
        (variant, size) for variant in ("baseline", "dropout") for size in (100, 200, 300)
    }
    assert len({each.method.seed for each in own}) == 1
    assert all(
        each.method.configuration.hyperparameters == own[0].method.configuration.hyperparameters
        for each in own
    )


def test_each_strength_of_a_list_is_a_variant_that_its_row_can_train_again():
    space = dataclasses.replace(EXPERIMENTS[0].space, strengths={"dropout": [0.1, 0.5]})
    listed = dataclasses.replace(EXPERIMENTS[0], space=space)
    trainings, rows = play(experiments=[listed])
    strengths = {each["variant"]: each["strength"] for each in rows if each["model"] == 3}
    assert strengths == {"baseline": None, "dropout@0.1": 0.1, "dropout@0.5": 0.5}
    assert len({each.method.seed for each in trainings if each.key.model == 3}) == 1
    for training, result in zip(trainings, rows, strict=True):
        assert listed.configuration_of(result) == training.method.configuration


def test_only_the_hurt_model_is_tweaked_one_change_at_a_time_beside_a_control():
    trainings, _ = play()
    baseline = next(each for each in trainings if each.key.model == 7)
    tweaks = [each for each in trainings if each.key.variant in list(Tweak)]
    assert {(each.key.model, each.key.profiling_size) for each in tweaks} == {(7, 300)}
    assert len(tweaks) == len(Tweak)
    for each in tweaks:
        changes = (
            each.method.configuration.hyperparameters.items()
            - baseline.method.configuration.hyperparameters.items()
        )
        is_control = each.key.variant == "control"
        assert (len(changes), each.method.seed == baseline.method.seed) == (
            (0, False) if is_control else (1, True)
        )


@pytest.mark.parametrize("seed", range(15))
def test_stopping_anywhere_and_resuming_gives_the_same_work_once(seed):
    expected = sorted(each.key for each in play()[0])
    _, stored = play(stop_after=random.Random(seed).randrange(len(expected)), seed=seed)
    assert sorted(map(RowKey.of, play(stored=stored, seed=seed + 1)[1])) == expected


def test_extending_redoes_nothing_and_keeps_swept_models():
    _, stored = play()
    more = dataclasses.replace(
        SETTINGS, models=13, sizes=(50, 100, 200, 300), repeats=2, remedies=("dropout", "l2")
    )
    trainings, rows = play(more, stored)
    assert len({RowKey.of(each) for each in rows}) == len(rows)
    assert swept(rows) == {3, 7, 11, 12}
    assert sum(each["model"] == 11 for each in rows) == 4 * 2 * 3
    assert len({each.method.seed for each in trainings if each.key.model == 3}) == 2


def test_a_crash_is_not_promoted_and_is_retried_next_time():
    def crashing(training):
        return (
            {**training.columns, "status": "failed"}
            if training.key.model == 11
            else outcome(training)
        )

    _, stored = play(results=crashing)
    assert swept(stored) == {3, 7, 10}
    assert play(stored=stored)[0][0].key == RowKey("cnn_hw", 2, 11, "baseline", 0, 100)


def test_the_papers_protocol_has_its_own_gate_and_no_promotion():
    assert swept(play(dataclasses.replace(SETTINGS, protocol=ProtocolName.PAPER))[1]) == {3, 7}
    one_set = row([50, None])
    assert is_good(one_set, ProtocolName.STANDARD) and not is_good(one_set, ProtocolName.PAPER)
    assert not is_good(row([None, 50]), ProtocolName.STANDARD)


def test_sweeps_start_while_the_screen_runs_and_long_trainings_come_first():
    queue = JobQueue([*EXPERIMENTS, experiment("mlp_hw")], SETTINGS, [])
    screens = [queue.take(1) for _ in range(24)]
    assert [each.cost for each in screens] == sorted((each.cost for each in screens), reverse=True)
    assert queue.take(1) is None and not queue.finished
    queue.record(outcome(next(each for each in screens if each.key.model == 3)))
    assert queue.take(1).key.model == 3


def scored_by_rate(training):
    information = -abs(training.columns["learning_rate"] - 1e-3)
    return row(**training.columns, val_pi=information, halfway_pi=information)


def guided(stored=(), stop_after=None, results=scored_by_rate, **changes):
    settings = dataclasses.replace(SETTINGS, models=36, sizes=(100,), remedies=(), **changes)
    guides = {"cnn_hw": OptunaGuide(EXPERIMENTS[0].space, 0)}
    return play(settings, stored, stop_after, results=results, guides=guides, workers=1)


def test_optuna_finds_the_good_region_of_a_conditional_space():
    _, rows = guided()
    later = rows[RANDOM_MODELS + 6 :]
    assert sum(each["learning_rate"] == 1e-3 for each in later) > 2 * len(later) / 6  # twice chance
    assert all(
        sum(name.startswith("kernel_") for name in each) == each["conv_layers"] for each in rows
    )


def test_a_killed_search_continues_as_an_unbroken_one():
    _, unbroken = guided(stop_after=25)
    assert len(unbroken) == 25
    assert guided(stored=guided(stop_after=17)[1], stop_after=8)[1] == unbroken


def test_pruning_starts_once_there_is_a_median_to_go_by():
    bars = [each.method.prune_below for each in guided(stop_after=12, prune=True)[0]]
    assert [bar > -1 for bar in bars] == [False] * 8 + [True] * 4


@pytest.mark.parametrize(
    ("remedies", "extra"), [((), 0), (("dropout",), 2 / 5), (("dropout", "tweaks"), 3 / 5)]
)
def test_the_largest_cost_is_that_of_a_study_in_which_every_model_is_good(remedies, extra):
    """Two new seeds and a tweak are allowed for beside each sweep's five trainings."""
    settings = dataclasses.replace(SETTINGS, remedies=remedies)
    trainings, _ = play(settings, results=lambda training: row([50, 50], **training.columns))
    expected = sum(each.cost * (1 + extra * (not each.columns["screening"])) for each in trainings)
    assert JobQueue(EXPERIMENTS, settings, []).largest_cost() == pytest.approx(expected)


@pytest.mark.parametrize(("models", "workers", "at_once"), [(60, 4, 4), (20, 64, 10), (60, 64, 15)])
def test_a_guide_is_not_made_to_propose_all_its_models_blindly(models, workers, at_once):
    guides = {"cnn_hw": OptunaGuide(EXPERIMENTS[0].space, 0)}
    queue = JobQueue(EXPERIMENTS, dataclasses.replace(SETTINGS, models=models), [], guides)
    assert len(list(iter(lambda: queue.take(workers), None))) == at_once
    assert bool(queue.waiting) == (at_once == workers)
