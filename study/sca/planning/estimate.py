"""The time estimate of --dry-run: the parts of real trainings, timed and scaled up."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from study.sca.aes import Bytes
from study.sca.methods.network import GE_EVERY
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.networks.configuration import Configuration
from study.sca.networks.cost import prediction_batch, training_cost, training_memory
from study.sca.planning.footprint import check_room, least_memory
from study.sca.planning.plan import Plan
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.host import Host
from study.training.training import Training, predict
from study.training.turns import aside

_TIMED_MODELS = 16
_TIMED_BATCHES, _TIMED_BATCHES_ON_CARD = 5, 100
_BUDGET_SECONDS = 20.0
_TIMED_SAMPLES = 8192
_EPOCH_SECONDS = 0.5
_MODEL_BYTES, _MODEL_BYTES_ON_CARD = 200_000_000, 2_000_000_000
"""A model is timed on traces and epochs that are short enough for these bounds."""
_EVALUATIONS = 1.5
"""About half of the trainings have a best epoch to evaluate as well."""


@dataclass(frozen=True)
class TimedModels:
    """The study's first models and traces: all that a worker needs to time it."""

    traces: NDArray[Any]
    """Long ones are cut into pieces, which take the same time whatever they hold."""
    samples: int
    """Of the study's traces."""
    models: Sequence[Sequence[Configuration]]
    """Per model, one of each experiment."""
    labels: Sequence[Bytes]
    classes: Sequence[int]
    """Like `labels`, per experiment."""
    sets: AttackSets
    sizes: Sequence[int]

    @classmethod
    def of(cls, plan: Plan) -> Self:
        settings, experiments = plan.settings, plan.experiments
        profiling = plan.data.measurements.profiling
        traces = next(profiling.blocks())
        if profiling.samples > _TIMED_SAMPLES and not any(e.custom_network for e in experiments):
            pieces = min(traces.size // _TIMED_SAMPLES, profiling.count)
            traces = traces.ravel()[: pieces * _TIMED_SAMPLES].reshape(pieces, -1)
        fields = profiling.part(0, len(traces)).fields
        models = [
            [
                e.configuration(e.space.draw_random(settings.seed, m), e.settings(settings).epochs)
                for e in experiments
            ]
            for m in range(
                min(_TIMED_MODELS, max(e.settings(settings).models for e in experiments))
            )
        ]
        labels = [each.target.true_labels(fields) for each in experiments]
        classes, sizes = (
            [e.target.classes for e in experiments],
            (settings.screen_size, *settings.sizes),
        )
        return cls(traces, profiling.samples, models, labels, classes, plan.data.stored.sets, sizes)

    @property
    def memory(self) -> int:
        """The mean of the models' bytes on a card."""
        samples, classes = self.samples, max(self.classes)
        return int(fmean(training_memory(each, samples, classes) for each in chain(*self.models)))

    def seconds_per_cost(self, host: Host) -> float:
        """What turns nominal costs into seconds of one training on this host."""
        sets = self.sets
        with aside():
            scaler = Scaler.fit(BlockArray([self.traces]), len(self.traces))
            ranking = [_time_ranking(sets, classes) for classes in self.classes]
        deadline = time.monotonic() + _BUDGET_SECONDS
        measured = nominal = 0.0
        for configurations in self.models:
            for number, configuration in enumerate(configurations):
                shape = self.samples, self.classes[number]
                if not configuration.architecture and host.device.type == "cpu":
                    # It is timed at its full size, if it can be trained at all.
                    try:
                        check_room(configuration, *shape, len(self.traces), 0)
                    except MemoryError:
                        continue
                per_epoch, per_evaluation = ranking[number]
                fitting, predicting = self._time_network(configuration, number, scaler, host)
                for size in self.sizes:
                    epoch = size * fitting + sets.monitored * predicting + per_epoch
                    evaluation = (size + sets.total + sets.monitored) * predicting + per_evaluation
                    measured += configuration.recipe.epochs * epoch + _EVALUATIONS * evaluation
                    nominal += training_cost(configuration, *shape, size)
            if time.monotonic() > deadline:
                break
        if not nominal:
            raise MemoryError("none of the first models fits into this worker's memory")
        return measured / nominal

    def _time_network(
        self, configuration: Configuration, number: int, scaler: Scaler, host: Host
    ) -> tuple[float, float]:
        """Seconds per trace, to fit and to predict. The first epoch pays for allocations."""
        recipe, on_card = configuration.changed(epochs=3).recipe, host.device.type == "cuda"
        classes = self.classes[number]
        samples, count = _timed_shape(configuration, self.traces.shape, classes, on_card)
        inputs = BlockArray([np.ascontiguousarray(self.traces[:count, :samples])])
        if on_card:
            inputs.upload(host.device)
        scaler = Scaler(*(values[:samples] for values in vars(scaler).values()))
        examples = ScaledExamples(inputs, self.labels[number][:count], scaler, host.device)
        build, rows = partial(configuration.build, samples, classes), np.arange(count)
        batch_size = prediction_batch(recipe.batch_size, samples, on_card)
        with Training(build, examples, count, recipe, 0, host) as training:
            network, ends = training.network, [time.perf_counter() for _ in training.epochs()]
            predicting = _seconds(lambda: predict(network, examples, rows, batch_size))
        whole, timed = (_batch_cost(configuration, n, classes) for n in (self.samples, samples))
        per_trace = whole / timed / count
        return float(min(np.diff(ends), default=0.0)) * per_trace, predicting * per_trace


def _timed_shape(
    configuration: Configuration, available: Sequence[int], classes: int, on_card: bool
) -> tuple[int, int]:
    """The samples and the traces to time a model on. A user's network may need whole traces."""
    (rows, samples), batch_size = available, configuration.recipe.batch_size

    def is_too_long(samples: int) -> bool:
        memory = least_memory(configuration, samples, classes, rows, on_card)
        if on_card:
            return memory > _MODEL_BYTES_ON_CARD
        is_slow = _batch_cost(configuration, samples, classes) > _EPOCH_SECONDS
        return is_slow or memory > _MODEL_BYTES

    while configuration.architecture and samples > 1 and is_too_long(samples):
        samples //= 2
    affordable = max(int(_EPOCH_SECONDS / _batch_cost(configuration, samples, classes)), 1)
    batches = _TIMED_BATCHES_ON_CARD if on_card else min(_TIMED_BATCHES, affordable)
    return samples, min(rows, batches * batch_size)


def _batch_cost(configuration: Configuration, samples: int, classes: int) -> float:
    """Nominal seconds of one step."""
    cost = partial(training_cost, configuration.changed(epochs=1), samples, classes)
    return cost(configuration.recipe.batch_size) - cost(0)


def _time_ranking(sets: AttackSets, classes: int) -> tuple[float, float]:
    """Seconds per epoch and per evaluation, from one set of random outputs."""
    random, one = np.random.default_rng(0), AttackSets(1, sets.set_size, sets.attack_traces)
    hypotheses = random.integers(classes, size=(one.total, 256), dtype=np.uint8)
    attack = EvaluationSet(one, hypotheses, random.integers(256, size=one.total, dtype=np.uint8), 0)
    logits = random.standard_normal((one.total, classes), np.float32)
    log_probs = torch.from_numpy(logits).log_softmax(dim=1).numpy()
    prior, monitored = attack.exact_prior(classes), log_probs[: one.monitored]
    per_set = _seconds(lambda: (attack.evaluate(log_probs, prior), attack.information(log_probs)))
    guessing = _seconds(lambda: attack.first_set_ge(monitored, None))
    return _seconds(lambda: attack.separation(monitored)) + guessing / GE_EVERY, sets.sets * per_set


def _seconds(work: Callable[[], object]) -> float:
    """Times a second call: the first may compile."""
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
