"""Needs only torch, NumPy, numba and pytest."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch

from study.training.examples import ScaledExamples
from study.training.regularizers import REGULARIZERS
from study.training.training import Training
from tests.builders import dataset, mlp, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = torch.device("cuda")
CONVOLUTION = {
    "conv_layers": 1,
    "filters": 4,
    "kernel_1": 5,
    "pool_type_1": "average",
    "pool_size_1": 2,
    "pool_stride_1": 2,
}


@pytest.mark.parametrize("changes", [{}, {"optimizer": "rmsprop"}, CONVOLUTION])
def test_cuda_trains_as_the_cpu_does(changes):
    data = dataset()
    on_cpu, on_gpu = (
        train(data, mlp(**changes), 2000, 0, device=each).row
        for each in (torch.device("cpu"), CUDA)
    )
    assert on_gpu["val_loss"] == pytest.approx(on_cpu["val_loss"], rel=0.01)
    assert on_gpu["ge"] < 2 and on_gpu["device"] != "cpu"


@pytest.mark.parametrize(
    "changes",
    [{}, {"optimizer": "rmsprop"}, {"batch_norm": True}, {"batch_size": 300}, CONVOLUTION],
)
def test_a_cuda_graph_trains_as_the_plain_step_does(changes):
    data = dataset()
    plain, graphed = (
        train(data, mlp(**changes), 2000, 0, device=CUDA, graphed=each).curves["epochs"]
        for each in (False, True)
    )
    for name in ("train_loss", "train_accuracy", "val_loss"):
        assert graphed[name] == pytest.approx(plain[name], rel=0.005)


@pytest.mark.parametrize("name", REGULARIZERS)
def test_every_regularizer_can_be_captured(name):
    row = train(
        dataset(), mlp(REGULARIZERS[name](), epochs=6), 2000, 0, device=CUDA, graphed=True
    ).row
    assert row["status"] == "ok" and row["ge"] < 10


@pytest.mark.parametrize("name", REGULARIZERS)
def test_waits_for_the_card_do_not_grow_with_the_steps(name, recwarn):
    data = dataset()

    def waits(count):
        configuration = mlp(REGULARIZERS[name](), epochs=1)
        examples = ScaledExamples(data.profiling, np.zeros(2000), data.scaler(2000), CUDA)
        build = partial(configuration.build, 16, 9)
        training = Training(build, examples, count, configuration.recipe, 0)
        data.profiling.resident(CUDA)
        recwarn.clear()
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            list(training.epochs())
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(each.message) for each in recwarn)

    assert 0 < waits(2000) <= waits(200) + 2
