"""Replayed steps and a card's proof, with a stand-in for CUDA graphs."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from study.robustness import trial
from study.training import graphs as replaying
from study.training.devices import CPU
from study.training.host import Host
from study.training.proof import prove_device
from study.training.regularizers import REGULARIZERS
from study.training.snapshots import Snapshots
from tests.builders import (
    CONVOLUTION,
    PUBLISHED_PARTS,
    comparable,
    dataset,
    images_and_design,
    mlp,
    train,
)
from tests.training.graph_stand_in import graphs  # noqa: F401

pytestmark = pytest.mark.usefixtures("graphs")


def replayed(result):
    """Its content, once it has said that it was replayed."""
    row = dict(result.row)
    assert row.pop("cuda_graph") is True
    return comparable([replace(result, row=row)])


@pytest.mark.parametrize(
    "configuration",
    [
        *(pytest.param(mlp(kind()), id=name) for name, kind in REGULARIZERS.items()),
        pytest.param(mlp(optimizer="rmsprop"), id="rmsprop"),
        pytest.param(mlp(optimizer="adamw", lr_schedule="one_cycle"), id="adamw in one cycle"),
        pytest.param(mlp(network="xor", share_features=2), id="xor"),
        pytest.param(mlp(**CONVOLUTION | PUBLISHED_PARTS), id="published parts"),
        pytest.param(mlp(**CONVOLUTION), id="max pooling"),
        pytest.param(mlp(**CONVOLUTION | {"pool_type_1": "average"}), id="average pooling"),
    ],
)
def test_replayed_steps_give_exactly_the_plain_ones_results(configuration):
    data = dataset()
    plain = train(data, configuration, 950, 0)
    data.profiling.upload(CPU)
    assert replayed(train(data, configuration, 950, 0, replays=True)) == comparable([plain])


@pytest.mark.parametrize("upload", [True, False], ids=["resident", "streamed"])
@pytest.mark.parametrize(("size", "whole"), [(1400, 70), (1401, 69), (1410, 70), (15, 0)])
def test_each_whole_batch_but_the_first_three_is_a_replay(size, whole, upload, monkeypatch):
    monkeypatch.setattr(replaying, "CARD_GATHER_VALUES", 1000)
    data, configuration = dataset(), mlp(batch_size=20)
    plain = train(data, configuration, size, 0)
    if upload:
        data.profiling.upload(CPU)
    result = train(data, configuration, size, 0, replays=True)
    assert result.curves == plain.curves and result.row["cuda_graph"] == bool(whole)
    assert torch.cuda.CUDAGraph.replays == max(2 * whole - 3, 0)


@pytest.mark.parametrize("network", ["cnn", "resnet"])
def test_a_robustness_training_replays_its_random_crops(network, monkeypatch):
    monkeypatch.setattr(trial, "_status", lambda *_: trial.Status.COLLAPSED)  # no attacks
    data, design = images_and_design(network)
    plain = trial.train(data, design, 2, 0, (), Host())
    data.train_images.upload(CPU)
    assert replayed(trial.train(data, design, 2, 0, (), Host(replays=True))) == comparable([plain])


def test_a_replayed_training_goes_on_from_its_snapshot():
    data, configuration, saved = dataset(), mlp(REGULARIZERS["dropout"](), epochs=4), []
    whole = train(
        data, configuration, 900, 0, replays=True, snapshots=Snapshots(CPU, None, saved.append, 0)
    )
    resumed = train(data, configuration, 900, 0, replays=True, snapshots=Snapshots(CPU, saved[1]))
    assert replayed(resumed) == replayed(whole)


class Peeking(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs / inputs.abs().max().item())


def test_a_step_that_cannot_be_captured_is_taken_plainly_and_the_row_says_so():
    data = dataset()
    configuration = replace(mlp(), custom_network=lambda *shape, **_: Peeking(*shape))
    plain, tried = (train(data, configuration, 900, 0, replays=each) for each in (False, True))
    assert tried.curves == plain.curves and tried.row["cuda_graph"] is False


def test_a_sound_device_passes_its_proof():
    assert prove_device(CPU) == "" and torch.cuda.CUDAGraph.replays > 20


def test_a_device_whose_replays_go_wrong_takes_plain_steps(monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: None)
    assert prove_device(CPU) == "replayed steps differ from plain ones"
    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: 1 / 0)
    assert prove_device(CPU) == "division by zero"


def test_a_device_that_computes_wrongly_fails_its_proof(monkeypatch):
    factors, convolve = iter([1.01, 1.0]), nn.functional.conv1d
    monkeypatch.setattr(nn.functional, "conv1d", lambda *given: convolve(*given) * next(factors))
    with pytest.raises(RuntimeError, match="its convolution differs from the CPU's"):
        prove_device(CPU)


def test_a_capture_that_runs_out_of_memory_is_tried_once_more(monkeypatch):
    data, begin, errors = dataset(), torch.cuda.CUDAGraph.capture_begin, []

    def begin_or_fail(graph, **options):
        if errors:
            raise errors.pop()
        begin(graph, **options)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", begin_or_fail)
    errors += [torch.OutOfMemoryError("full")]
    assert replayed(train(data, mlp(), 900, 0, replays=True)) == comparable(
        [train(data, mlp(), 900, 0)]
    )
    errors += [torch.OutOfMemoryError("full")] * 2
    with pytest.raises(torch.OutOfMemoryError):
        train(data, mlp(), 900, 0, replays=True)
