"""Simulated traces of ASCAD's shape, and a study's worker on one card. Needs no Ray."""

import argparse
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from benchmarks.panel import SAMPLES, SPACES, classes_of, draws
from study.engine.contract import Payload
from study.engine.faults import slow_paths
from study.engine.messages import Assignment, Epochs, Finished, Ready
from study.engine.resources import TRAININGS_PER_CARD
from study.engine.worker import Worker
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Dataset
from study.sca.methods.network import Network
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.networks.configuration import Configuration
from study.sca.simulator import Device, Simulator
from study.training.devices import CPU, dedicate_process, reproducible
from study.training.proof import Card, prove_card
from study.training.turns import TrainingThreads

TARGETS = {9: AesTarget(Leakage.HW, 2), 256: AesTarget(Leakage.ID, 2)}
"""By the number of classes."""


def parse_arguments(parser, epochs):
    parser.add_argument("--draws", type=int, default=32, help="a quarter from each ASCAD space")
    parser.add_argument("--seed", type=int, default=1, help="of the draws; tune on another")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--traces", type=int, default=50_000)
    parser.add_argument("--attack-traces", type=int, default=100_000, help="in all sets together")
    parser.add_argument(
        "--device", type=torch.device, default="cuda", help="cpu shows that it runs"
    )
    arguments = parser.parse_args()
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "torch finds no CUDA device here.\n")
    return arguments


@dataclass(frozen=True)
class Capture:
    profiling: np.ndarray
    attack: np.ndarray
    labels: dict
    """Of the profiling traces, by the number of classes."""
    evaluations: dict
    sets: AttackSets

    @classmethod
    def simulated(cls, arguments: argparse.Namespace):
        """With an unmasked leak added, so that both sides can be seen to find the key."""
        sets = AttackSets.fit(arguments.attack_traces, None, None)
        source = Simulator(Device.MASKED, 2, 4.0, SAMPLES).source(arguments.traces, sets.total)
        traces = [np.concatenate(list(each.blocks())) for each in source.groups]
        for values, group in zip(traces, source.groups, strict=True):
            values[:, 100:110] //= 2
            values[:, 100:110] += 2 * TARGETS[9].true_labels(group.fields).astype(np.int8)[:, None]
        fields = source.attack.fields
        labels = {n: target.true_labels(source.profiling.fields) for n, target in TARGETS.items()}
        evaluations = {
            classes: EvaluationSet(sets, target.hypotheses(fields), target.keyed_bytes(fields), 0)
            for classes, target in TARGETS.items()
        }
        return cls(*traces, labels, evaluations, sets)


def drawn_models(arguments, epochs):
    """Each one's number of classes and its configuration, the longest first."""
    drawn = draws(arguments.seed, -(-arguments.draws // len(SPACES)))
    models = [
        (classes_of(space), Configuration(values | {"epochs": epochs}))
        for (space, _), values in drawn.items()
    ]
    return sorted(models, key=lambda each: -Network(each[1], 0).cost(SAMPLES, each[0], 50_000))


def train_all(capture, models, device, precision, at_once=TRAININGS_PER_CARD, seed=0, replay=True):
    """The rows, and the seconds. A worker lives for hours, so its start is not counted."""

    def make_executor(arrays):
        data = {
            classes: Dataset(arrays[0], capture.labels[classes], classes, arrays[1], evaluation)
            for classes, evaluation in capture.evaluations.items()
        }
        return lambda job, host: Network(job[1], seed).run(data[job[0]], len(arrays[0]), host)

    def on_message(message):
        if isinstance(message, Ready):
            for notice in slow_paths(message):
                print(notice)
        elif isinstance(message, Finished):
            rows[message.job] = message.results[-1].row
        elif not isinstance(message, Epochs):
            raise RuntimeError(message.error)

    dedicate_process()
    rows, arrays = {}, {0: partial(list, [capture.profiling]), 1: partial(list, [capture.attack])}
    worker = Worker(Payload(arrays, 0, make_executor, precision=precision), on_message)
    worker.start(
        prove_card if device.type == "cuda" else lambda: Card("CPU", 1 << 40, "a CPU", CPU)
    )
    threads = TrainingThreads(device, at_once)

    def run(jobs):
        assignments = (Assignment(number, job, None, replay) for number, job in enumerate(jobs))
        for each in [threads.submit(partial(worker.carry_out, each)) for each in assignments]:
            each.result()

    with reproducible():
        run([(classes, each.changed(epochs=1)) for classes, each in models[-2:]])
        started = time.perf_counter()
        run(models)
    threads.close()
    return [rows[number] for number in range(len(models))], time.perf_counter() - started
