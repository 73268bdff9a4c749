"""The time estimate of --dry-run: short trainings of real models, scaled by their cost."""

import time

import numpy as np
import torch

from study.engine.resources import Limits
from study.protocol.plan import Plan
from study.protocol.subject import Subject
from study.protocol.trainer import Labels
from study.records.outlook import Outlook
from study.sca.configuration import Configuration
from study.training.devices import default_device, isolated
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.fit import fit

_TIMED_MODELS = 12
_TIMED_BATCHES = 4
_BUDGET_SECONDS = 20.0


def estimate_seconds(plan: Plan, labels: Labels, outlook: Outlook, limits: Limits) -> float:
    """Of all remaining trainings, one after the other."""
    torch.set_num_threads(1)
    device = torch.device("cpu") if limits.gpus_per_training == 0 else default_device()
    inputs = BlockArray([next(plan.data.measurements.profiling.blocks())])
    scaler = Scaler.fit(inputs, len(inputs))
    deadline = time.monotonic() + _BUDGET_SECONDS
    measured = nominal = 0.0
    for model in range(min(_TIMED_MODELS, plan.settings.models)):
        for subject in plan.subjects:
            classes = labels.by_space[subject.space.name].profiling_labels[: len(inputs)]
            configuration = subject.configuration(
                subject.space.draw_random(plan.settings.seed, model), 2
            )
            count = min(len(inputs), _TIMED_BATCHES * configuration.recipe.batch_size)
            examples = ScaledExamples(inputs, np.asarray(classes), scaler, device)
            measured += _second_epoch_seconds(subject, configuration, examples, count)
            nominal += (subject.cost(configuration, count) - subject.cost(configuration, 0)) / 2
        if time.monotonic() > deadline:
            break
    # Each epoch also predicts its validation traces, at a third of the cost of training on them.
    sets = labels.sets
    validated = sets.monitored + (sets.total + np.mean(plan.settings.sizes)) / plan.settings.epochs
    return float(
        outlook.cost * measured / nominal * (1 + validated / 3 / np.mean(plan.settings.sizes))
    )


def _second_epoch_seconds(
    subject: Subject, configuration: Configuration, examples: ScaledExamples, count: int
) -> float:
    """The first epoch pays for allocations."""
    with isolated(examples.device, 0):
        network = configuration.build(subject.samples, subject.target.classes).to(examples.device)
        ends = [time.perf_counter() for _ in fit(network, examples, count, configuration.recipe, 0)]
    return ends[-1] - ends[0]
