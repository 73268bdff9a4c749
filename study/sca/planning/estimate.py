"""The time estimate of --dry-run: the parts of real trainings, timed and scaled up."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from study.sca.methods.network import GE_EVERY
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import training_cost
from study.sca.planning.experiment import Experiment
from study.sca.planning.plan import Plan
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.training import Training, predict

_TIMED_MODELS = 16
_TIMED_BATCHES = 5
_BUDGET_SECONDS = 20.0
_EVALUATIONS = 1.5
"""About half of the trainings have a best epoch to evaluate as well."""


def seconds_per_cost(plan: Plan, device: torch.device) -> float:
    """What turns nominal costs into seconds on one worker of this machine."""
    settings, sets = plan.settings, plan.data.stored.sets
    profiling = plan.data.measurements.profiling
    inputs = BlockArray([next(profiling.blocks())])
    scaler = Scaler.fit(inputs, len(inputs))
    ranking = [_time_ranking(sets, each.target.classes) for each in plan.experiments]
    deadline = time.monotonic() + _BUDGET_SECONDS
    measured = nominal = 0.0
    for model in range(min(_TIMED_MODELS, settings.models)):
        for experiment, (per_epoch, per_evaluation) in zip(plan.experiments, ranking, strict=True):
            labels = experiment.target.true_labels(profiling.part(0, len(inputs)).fields)
            drawn = experiment.space.draw_random(settings.seed, model)
            configuration = experiment.configuration(drawn, settings.epochs)
            examples = ScaledExamples(inputs, labels, scaler, device)
            fitting, predicting = _time_network(experiment, configuration, examples, len(inputs))
            for size in (settings.screen_size, *settings.sizes):
                epoch = size * fitting + sets.monitored * predicting + per_epoch
                evaluation = (size + sets.total + sets.monitored) * predicting + per_evaluation
                measured += settings.epochs * epoch + _EVALUATIONS * evaluation
                nominal += training_cost(configuration, *experiment.shape, size)
        if time.monotonic() > deadline:
            break
    return measured / nominal


def _time_network(
    experiment: Experiment, configuration: Configuration, examples: ScaledExamples, available: int
) -> tuple[float, float]:
    """Seconds per trace, to fit and to predict. The first epoch pays for allocations."""
    recipe = configuration.changed(epochs=3).recipe
    count = min(available, _TIMED_BATCHES * recipe.batch_size)
    build = partial(configuration.build, *experiment.shape)
    training = Training(build, examples, count, recipe, seed=0)
    with training.generator:
        network, ends = training.network, [time.perf_counter() for _ in training.epochs()]
        rows = np.arange(count)
        predicting = _seconds(lambda: predict(network, examples, rows, recipe.batch_size))
    return float(min(np.diff(ends), default=0.0)) / count, predicting / count


def _time_ranking(sets: AttackSets, classes: int) -> tuple[float, float]:
    """Seconds per epoch and per evaluation, from one set of random outputs."""
    random, one = np.random.default_rng(0), AttackSets(1, sets.set_size, sets.attack_traces)
    hypotheses = random.integers(classes, size=(one.total, 256), dtype=np.uint8)
    attack = EvaluationSet(one, hypotheses, random.integers(256, size=one.total, dtype=np.uint8), 0)
    log_probs = torch.randn(one.total, classes).log_softmax(dim=1).numpy()
    prior, monitored = attack.exact_prior(classes), log_probs[: one.monitored]
    per_set = _seconds(lambda: (attack.evaluate(log_probs, prior), attack.information(log_probs)))
    guessing = _seconds(lambda: attack.first_set_ge(monitored, prior))
    return _seconds(lambda: attack.separation(monitored)) + guessing / GE_EVERY, sets.sets * per_set


def _seconds(work: Callable[[], object]) -> float:
    """Times a second call: the first may compile."""
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
