"""Real trainings in one worker, on a CPU that stands in for a card."""

import sys
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

import numpy as np
import pytest
import torch
from torch import nn

from study.engine.contract import Payload
from study.engine.messages import Assignment, Broken, Crashed, Ready, Saved, Unusable
from study.engine.worker import Worker
from study.robustness import attacking, trial
from study.robustness.attacks import security
from study.robustness.attacks.pgd import Pgd
from study.robustness.terms import AttackName
from study.sca.methods.classical import CLASSICAL
from study.sca.methods.network import Network
from study.training.regularizers import REGULARIZERS
from tests.builders import CONVOLUTION, comparable, dataset, images_and_design, mlp
from tests.engine.stand_in import card
from tests.workers import carry_out_together

TRACES = dataset()


def network(name=None, seed=0, prune_below=-np.inf, **changes):
    configuration = mlp(name and REGULARIZERS[name](), **{"epochs": 6} | changes)
    return partial(Network(configuration, seed, prune_below).run, TRACES, 1000)


def robustness(kind, attacks=()):
    data, design = images_and_design(kind)
    return lambda host: [trial.train(data, design, 4, 1, attacks, host)]


class Failing(nn.Linear):
    """In its third epoch."""

    def __init__(self, error, *shape, **_):
        super().__init__(*shape)
        self.error, self.steps = error, 0

    def forward(self, inputs):
        self.steps += self.training
        if self.steps > 25:
            raise self.error
        return super().forward(inputs + torch.randn_like(inputs))


def failing(error):
    configuration = replace(mlp(epochs=6), custom_network=partial(Failing, error))
    return partial(Network(configuration, 0).run, TRACES, 1000)


JOBS = {
    **{name: network(name, seed) for seed, name in enumerate(REGULARIZERS)},
    "cnn": network("dropout", optimizer="rmsprop", **CONVOLUTION),
    "overfitting": network(neurons=200, epochs=12, learning_rate=0.02),
    "stopping early": network("early_stopping", neurons=200, epochs=30, learning_rate=0.05),
    "diverging": network(learning_rate=1e30),
    "pruned": network(prune_below=np.inf),
    "images": robustness("cnn"),
    "resnet": robustness("resnet", [AttackName.AUTOATTACK]),
}


@pytest.fixture(autouse=True)
def short_attacks(monkeypatch):
    """In several batches. The stand-in for AutoAttack reseeds torch, as the library does."""

    def autoattack(model, images, labels, ball, seed):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return Pgd(steps=2, random_start=True).run(model, images, labels, ball).examples

    suite = (Pgd(steps=2), Pgd(steps=2, random_start=True))
    monkeypatch.setattr(security, "_BATCH", 12)
    monkeypatch.setattr(security, "autoattack", autoattack)
    monkeypatch.setattr(attacking, "security_curve", partial(security.security_curve, suite=suite))
    monkeypatch.setattr("study.robustness.attacks.indicators._STABILITY_DRAWS", 3)


carry_out = partial(carry_out_together, card)


@cache
def run_alone(job):
    """Its messages."""
    return carry_out(Assignment(0, job))


def test_interleaved_trainings_give_exactly_the_results_of_ones_run_alone():
    jobs = JOBS | {each.name: partial(each.run, TRACES, 1000) for each in CLASSICAL}
    bad = {"raising": failing(ValueError("no")), "hungry": failing(torch.OutOfMemoryError("full"))}
    epochs = []

    def watched(name, job):
        return lambda host: job(replace(host, on_epoch=lambda _: epochs.append(name)))

    before, interval = torch.get_rng_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that a race would show
    try:
        ends = carry_out(*(Assignment(n, watched(n, job)) for n, job in (bad | jobs).items()))
    finally:
        sys.setswitchinterval(interval)
    together = {each.job: each for each in ends}
    assert len(list(groupby(epochs))) > 4 * len(JOBS), "they did not take turns"
    assert torch.equal(torch.get_rng_state(), before)
    assert [together[name].out_of_memory for name in bad] == [False, True]
    assert together["diverging"].results[-1].row["status"] == "diverged"
    for name, job in jobs.items():
        assert comparable(together[name].results) == comparable(run_alone(job)[-1].results), name


@pytest.mark.parametrize("name", JOBS)
def test_from_any_of_its_snapshots_a_job_gives_exactly_its_unbroken_results(name):
    def run(snapshot=None):
        return parts(carry_out(Assignment(0, JOBS[name], snapshot), snapshot_seconds=0))

    def parts(messages):
        epochs = [epoch for each in messages for epoch in getattr(each, "epochs", ())]
        snapshots = [each.snapshot for each in messages if isinstance(each, Saved)]
        return messages[-1].results, repr(epochs), snapshots

    expected, reported, _ = parts(run_alone(JOBS[name]))
    results, _, snapshots = run()
    assert snapshots and comparable(results) == comparable(expected)
    assert name != "overfitting" or len(expected) == 2, "it has no best epoch"
    assert name != "stopping early" or expected[-1].row["epochs_trained"] < 30
    assert name != "resnet" or len(snapshots) > 3 + 6, "its attacks were not saved"
    for done in sorted({*range(1, len(snapshots), 3), len(snapshots)}):
        results, epochs, later = run(snapshots[done - 1])
        assert comparable(results) == comparable(expected) and epochs == reported
        assert len(later) == len(snapshots) - done, "it did not go on from there"
        assert results[-1].row["seconds"] >= round(snapshots[done - 1].state()["seconds"], 3)


def test_a_snapshot_from_another_kind_of_device_is_passed_over():
    *saved, expected = carry_out(Assignment(0, JOBS["l2"]), snapshot_seconds=0)
    foreign = replace(saved[3].snapshot, outline=saved[3].snapshot.outline.replace("cpu", "cuda"))
    *again, end = carry_out(Assignment(0, JOBS["l2"], foreign), snapshot_seconds=0)
    assert len(again) == len(saved) and comparable(end.results) == comparable(expected.results)


def test_a_network_that_cannot_load_its_snapshot_starts_again():
    class Lazy(nn.Linear):
        def forward(self, inputs):
            if not hasattr(self, "centre"):
                self.register_buffer("centre", inputs.mean(dim=0))
            return super().forward(inputs - self.centre)

    configuration = replace(mlp(), custom_network=lambda *shape, **_: Lazy(*shape))
    job = partial(Network(configuration, 0).run, TRACES, 1000)
    saved, *_, expected = carry_out(Assignment(0, job), snapshot_seconds=0)
    (end,) = carry_out(Assignment(0, job, saved.snapshot))
    assert comparable(end.results) == comparable(expected.results)


def test_a_network_that_exits_has_crashed():
    (end,) = carry_out(Assignment(0, failing(SystemExit(0))))
    assert type(end) is Crashed and end.error.startswith("SystemExit: 0 (test_worker.py:")


def started(proof):
    """A worker's first message, and its arrays of 400, 200 and 100 bytes."""
    blocks = {
        size: np.array_split(np.ones((size // 2, 1), np.uint16), 2) for size in (400, 200, 100)
    }
    arrays, messages = {}, []
    readers = {size: partial(list, each) for size, each in blocks.items()}
    Worker(Payload(readers, 700, arrays.update), messages.append).start(proof, "GPU 0 on old")
    return *messages, [size for size, each in arrays.items() if each.resident is not None]


@pytest.mark.parametrize(
    ("memory", "resident"),
    [(1400, [400, 200, 100]), (1000, [400, 100]), (700, [200, 100]), (9, [])],
)
def test_data_take_at_most_half_of_a_card_and_the_rest_is_streamed(memory, resident):
    ready = Ready(card(memory - sum(resident)), 700 - sum(resident))
    assert started(partial(card, memory)) == (ready, resident)


def test_a_failed_upload_leaves_nothing_on_the_card(monkeypatch):
    write = torch.Tensor.__setitem__

    def failing_halfway(tensor, rows, values):
        if len(tensor) == 200 and rows.start:
            raise torch.OutOfMemoryError("CUDA out of memory")
        write(tensor, rows, values)

    monkeypatch.setattr(torch.Tensor, "__setitem__", failing_halfway, raising=False)
    assert started(partial(card, 2000)) == (Ready(card(1700), 400), [200, 100])


def test_a_card_that_fails_its_proof_gets_no_data():
    def proof():
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    assert started(proof) == (
        Unusable("GPU 0 on old", "CUDA error: no kernel image is available"),
        [],
    )


@pytest.mark.parametrize(("is_broken", "kind"), [(False, Crashed), (True, Broken)])
def test_no_training_is_blamed_for_a_broken_card(is_broken, kind, monkeypatch):
    def job(host):
        monkeypatch.setattr("study.engine.worker.is_broken", lambda _: is_broken)
        raise RuntimeError("an illegal memory access")

    (end,) = carry_out(Assignment(0, job))
    assert type(end) is kind and "an illegal memory access" in end.error
