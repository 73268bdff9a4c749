"""Needs only torch, NumPy, numba and pytest."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from study.engine.messages import Assignment, Crashed, Finished, Saved
from study.records.rows import StoredModel
from study.robustness import trial
from study.sca.methods.ensemble import Ensemble
from study.sca.methods.network import Network
from study.training.devices import CPU, CUDA, has_tf32, reproducible
from study.training.examples import BlockArray, ScaledExamples
from study.training.host import Host
from study.training.precision import Precision
from study.training.proof import prove_card
from study.training.regularizers import REGULARIZERS
from study.training.training import Training
from study.training.turns import on_stream
from tests.builders import (
    CONVOLUTION,
    PUBLISHED_PARTS,
    comparable,
    dataset,
    images_and_design,
    mlp,
    train,
)
from tests.workers import carry_out_together, ready_worker

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

SHAPES = {
    "adam": {},
    "adamw in one cycle": {"optimizer": "adamw", "lr_schedule": "one_cycle"},
    "rmsprop on a cosine": {"optimizer": "rmsprop", "lr_schedule": "cosine"},
    "rmsprop": {"optimizer": "rmsprop"},
    "a last batch of another size": {"batch_size": 300},
    "max pooling": CONVOLUTION,
    "overlapping max pooling": CONVOLUTION | {"pool_size_1": 6, "activation": "relu"},
    "average pooling": CONVOLUTION | {"pool_type_1": "average"},
}
MODELS = {name: mlp(epochs=4, **changes) for name, changes in SHAPES.items()}
MODELS |= {name: mlp(kind(), epochs=6) for name, kind in REGULARIZERS.items()}
MODELS["xor"] = mlp(network="xor", share_features=2, epochs=4)
MODELS["published parts"] = mlp(**CONVOLUTION | PUBLISHED_PARTS, epochs=4)


@pytest.fixture
def data():
    traces = dataset()
    for each in (traces.profiling, traces.attack_inputs):
        each.upload(CUDA)
    return traces


carry_out = partial(carry_out_together, prove_card)


def ends(messages):
    return {each.job: each for each in messages if isinstance(each, Finished | Crashed)}


def robustness(network):
    images, design = images_and_design(network)
    images.train_images.upload(CUDA)
    return lambda host: [trial.train(images, design, 4, 0, (), host)]


def test_the_card_passes_its_proof_with_replays():
    card = prove_card()
    assert card.replay_fault == "" and card.memory > 1 << 30


@pytest.mark.parametrize("name", SHAPES)
def test_cuda_trains_as_the_cpu_does(name, data):
    on_cpu, on_gpu = (train(data, MODELS[name], 2000, 0, device=each).row for each in (CPU, CUDA))
    assert on_gpu["val_loss"] == pytest.approx(on_cpu["val_loss"], rel=0.01)
    assert on_gpu["ge"] < 2 and on_gpu["device"] != "cpu"


@pytest.mark.parametrize("name", MODELS)
def test_a_cuda_graph_trains_as_the_plain_step_does(name, data):
    plain, replayed = (
        train(data, MODELS[name], 2000, 0, device=CUDA, replays=each) for each in (False, True)
    )
    assert (plain.row["cuda_graph"], replayed.row["cuda_graph"]) == (False, True)
    for metric in ("train_loss", "train_accuracy", "val_loss"):
        expected = plain.curves["epochs"][metric]
        assert replayed.curves["epochs"][metric] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("replays", [False, True])
def test_streamed_traces_give_the_results_of_resident_ones(replays, data):
    resident, streamed = (
        train(each, MODELS["dropout"], 2000, 0, device=CUDA, replays=replays)
        for each in (data, dataset())
    )
    assert comparable([streamed]) == comparable([resident])


def test_16_bit_traces_stay_16_bit_and_keep_their_values(data):
    values = np.random.default_rng(0).integers(1 << 16, size=(100, 16), dtype=np.uint16)
    traces = BlockArray([values])
    traces.upload(CUDA)
    ones = np.ones(16, np.float32)
    scaler = replace(data.scaler(100), low=0 * ones, high=1e5 * ones, mean=0 * ones, scale=ones)
    ((batch, _),) = ScaledExamples(traces, np.zeros(100), scaler, CUDA).batches(np.arange(100), 100)
    assert traces.resident.nbytes == values.nbytes and (batch.cpu().numpy() == values).all()


def test_an_ensemble_is_the_same_on_the_card_and_on_the_cpu(data):
    trained = {name: train(data, MODELS[name], 2000, 0) for name in ("adam", "max pooling")}
    members = {name: StoredModel(each.description, each.weights) for name, each in trained.items()}
    with reproducible():
        (on_cpu,), (on_gpu,) = (
            Ensemble(members).run(data, 2000, Host(each)) for each in (CPU, CUDA)
        )
    assert on_gpu.row["val_loss"] == pytest.approx(on_cpu.row["val_loss"], rel=1e-4)
    assert on_gpu.row["ge"] < 2 and on_gpu.weights.keys() == on_cpu.weights.keys()


@pytest.mark.parametrize("network", ["fc", "cnn", "resnet"])
def test_a_robustness_training_is_replayed_learns_and_is_attacked(network):
    images, design = images_and_design(network, crop=None, epochs=8)
    images.train_images.upload(CUDA)
    with reproducible(), on_stream(CUDA):
        row = trial.train(images, design, 8, 0, (), Host(CUDA, replays=True)).row
    assert row["cuda_graph"] and row["status"] == "ok" and row["test_error"] <= 0.1
    assert max(row["pgd_falls_at"]) <= len(design.budgets), "an image stands at the last budget"


class Misbehaving(nn.Linear):
    def __init__(self, fault, *shape, **_):
        super().__init__(*shape)
        self.fault = fault

    def forward(self, inputs):
        return super().forward(inputs * self.fault(inputs))


def test_a_trainings_results_do_not_depend_on_its_neighbours(data):
    jobs = {name: partial(Network(each, 0).run, data, 2000) for name, each in MODELS.items()}
    jobs |= {"images": robustness("cnn"), "resnet": robustness("resnet")}
    faults = {
        "raises": lambda inputs: 1 / 0,
        "runs out of memory": lambda inputs: inputs.new_ones(1 << 40).mean(),
        "diverges": lambda inputs: torch.inf,
        "cannot be captured": lambda inputs: inputs.std().item(),
    }
    bad = {
        name: partial(
            Network(replace(mlp(), custom_network=partial(Misbehaving, f)), 0).run, data, 2000
        )
        for name, f in faults.items()
    }
    together = ends(carry_out(*(Assignment(*each) for each in (bad | jobs).items())))
    assert not together["raises"].out_of_memory and together["runs out of memory"].out_of_memory
    assert together["diverges"].results[-1].row["status"] == "diverged"
    assert together["cannot be captured"].results[-1].row["cuda_graph"] is False
    for name, job in jobs.items():
        alone = ends(carry_out(Assignment(name, job)))[name]
        assert alone.results[-1].row["cuda_graph"], name
        assert comparable(together[name].results) == comparable(alone.results), name


@pytest.mark.parametrize("name", ["dropout", "rmsprop", "batch_norm", "resnet"])
def test_a_training_goes_on_from_a_snapshot(name, data):
    job = partial(Network(MODELS[name], 0).run, data, 2000) if name in MODELS else robustness(name)
    messages = carry_out(Assignment(0, job), snapshot_seconds=0)
    saved = [each.snapshot for each in messages if isinstance(each, Saved)]
    for snapshot in (saved[0], saved[-1]):
        resumed = ends(carry_out(Assignment(0, job, snapshot)))[0]
        assert comparable(resumed.results) == comparable(ends(messages)[0].results)


def test_tf32_changes_only_last_digits_and_is_recorded(data):
    if not has_tf32(CUDA):
        pytest.skip("needs a card with TF32")
    exact, fast = (
        train(data, mlp(neurons=256), 2000, 0, device=CUDA, replays=True, precision=each).row
        for each in Precision
    )
    assert (exact["precision"], fast["precision"]) == ("float32", "tf32")
    assert exact["val_loss"] != fast["val_loss"] == pytest.approx(exact["val_loss"], rel=0.01)


def test_finished_trainings_leave_no_memory_behind(data):
    job = partial(Network(mlp(neurons=2000), 0).run, data, 2000)
    worker, messages = ready_worker(prove_card)
    held = []
    with reproducible(), on_stream(CUDA):
        for number in range(6):
            worker.carry_out(Assignment(number, job))
            held.append(torch.cuda.memory_reserved())
    assert all(isinstance(each, Finished) for each in ends(messages).values())
    assert held[-1] <= held[1]


@pytest.mark.parametrize("name", REGULARIZERS)
def test_waits_with_the_turn_in_hand_do_not_grow_with_the_steps(name, data, recwarn):
    def waits(count):
        configuration = mlp(REGULARIZERS[name](), epochs=1)
        examples = ScaledExamples(data.profiling, np.zeros(2000), data.scaler(2000), CUDA)
        build = partial(configuration.build, 16, 9)
        training = Training(build, examples, count, configuration.recipe, 0)
        recwarn.clear()
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            list(training.epochs())
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in recwarn)

    assert 0 < waits(2000) <= waits(200) + 2
