import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.kernels import dense
from study.training.kernels.dense import Dense
from study.training.optimizers import Optimizer, PlainOptimizer, make_optimizer
from study.training.regularizers import REGULARIZERS
from study.training.snapshots import Snapshot
from study.training.training import Training
from tests.builders import fit, mlp

CPU = torch.device("cpu")


def examples_of(values, labels, blocks=1, device=CPU, upload=False):
    inputs = BlockArray(np.array_split(values, blocks))
    if upload:
        inputs.upload(device)
    return ScaledExamples(inputs, labels, Scaler.fit(inputs, len(values)), device)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("blocks", [1, 7])
def test_batches_equal_a_plain_z_score_and_leave_the_traces_alone(dtype, blocks):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 65_000 if dtype in ("u2", "u4") else 100, (101, 6000)).astype(dtype)
    values[:, 2] = 7
    original, labels, order = values.copy(), rng.integers(9, size=101), rng.permutation(101)
    batches = list(examples_of(values, labels, blocks).batches(order, 20))
    plain = values.astype(float)
    expected = (plain - plain.mean(0)) / np.where(plain.std(0) > 0, plain.std(0), 1)
    assert [len(batch) for batch, _ in batches] == [20, 20, 20, 20, 21]
    np.testing.assert_allclose(
        torch.cat([batch for batch, _ in batches]), expected[order], atol=1e-5
    )
    assert (torch.cat([batch for _, batch in batches]).numpy() == labels[order]).all()
    uploaded = examples_of(values, labels, blocks, upload=True)
    assert uploaded.resident.nbytes == values.nbytes
    torch.testing.assert_close(list(uploaded.batches(order, 20)), batches, rtol=0, atol=0)
    uploaded.resident.zero_()
    assert (values == original).all()


class SyncRefuser(TorchDispatchMode):
    """On the meta device, reading a value is impossible; this counts the attempts instead."""

    reads = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", REGULARIZERS)
def test_off_the_cpu_the_loop_reads_nothing_back_per_step(name):
    device = torch.device("meta")

    def reads(count):
        configuration = mlp(REGULARIZERS[name](), optimizer="rmsprop", batch_size=10, epochs=1)
        examples = examples_of(np.ones((count, 8), np.int8), np.zeros(count), 2, device)
        with SyncRefuser() as mode:
            fit(configuration, examples, count)
        return mode.reads

    assert 0 < reads(20) == reads(60)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_optimisers_use_keras_constants(optimizer):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    layer.weight.grad = torch.full((1, 1), 1e-7)
    make_optimizer(Optimizer(optimizer), [layer.weight], 1.0).step()
    expected = 1 / 2 if optimizer == "adam" else 1 / (0.1**0.5 + 1)
    assert layer.weight.item() == pytest.approx(-expected, rel=1e-4)


@pytest.mark.parametrize("kind", Optimizer)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_one_pass_optimisers_follow_torchs(kind, layout):
    torch.manual_seed(0)
    start, targets = torch.randn(5, 3, 4, 7), torch.randn(30, 5, 3, 4, 7)

    def descend(make, layout):
        weights = start.clone(memory_format=layout).requires_grad_()
        optimizer = make(kind, [weights], 0.01)
        for target in targets:
            optimizer.zero_grad()
            (weights - target).sin().sum().backward()
            optimizer.step()
        return weights

    plain = descend(PlainOptimizer, torch.contiguous_format)
    torch.testing.assert_close(descend(make_optimizer, layout), plain)
    assert (plain - start).abs().mean() > 0.03


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs"), [(100, 700, 300), (333, 1401, 9), (2, 1000, 1000), (5, 7, 3)]
)
def test_the_dense_layer_equals_torchs(batch, inputs, outputs, monkeypatch):
    monkeypatch.setattr(dense, "USES_ONEDNN", torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    layer, values = Dense(inputs, outputs), torch.randn(batch, inputs, requires_grad=True)
    ours, plain = layer(values), torch.nn.functional.linear(values, layer.weight, layer.bias)
    is_fast = dense.USES_ONEDNN and batch * inputs * outputs > 1000
    assert ("OneDnn" in type(ours.grad_fn).__name__) == is_fast
    gradients = [
        torch.autograd.grad(each.sin().sum(), [values, *layer.parameters()])
        for each in (ours, plain)
    ]
    torch.testing.assert_close([ours, *gradients[0]], [plain, *gradients[1]], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@pytest.mark.parametrize("name", ["dropout", "batch_norm", "input_noise", "early_stopping"])
def test_a_training_is_the_same_alone_interleaved_or_restored(name, optimizer):
    rng = np.random.default_rng(0)
    examples = examples_of(rng.normal(size=(200, 8)), rng.integers(9, size=200))
    configuration = mlp(REGULARIZERS[name](), optimizer=optimizer, batch_size=20, epochs=6)

    def start(seed=0):
        return Training(
            lambda: configuration.build(8, 9), examples, 200, configuration.recipe, seed
        )

    alone, interleaved, neighbour = start(), start(), start(seed=1)
    expected, steps = list(alone.epochs()), []
    for _ in range(3):
        steps.append(interleaved.step())
        neighbour.step()
        torch.rand(1)
    saved, restored = Snapshot.of(interleaved.state_dict()), start(seed=2)
    assert steps + list(interleaved.epochs()) == expected != list(start(seed=1).epochs())
    restored.load_state_dict(saved.state())
    assert list(restored.epochs()) == expected[3:]
    for other in (interleaved, restored):
        states = other.network.state_dict(), alone.network.state_dict()
        torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("kind", Optimizer)
def test_torchs_optimisers_go_on_from_a_snapshot_in_the_parameters_layout(kind):
    start, slopes = torch.randn(5, 3, 4, 7), torch.randn(6, 5, 3, 4, 7)

    def descend(weights, slopes, saved=None):
        weights = weights.detach().clone(memory_format=torch.channels_last).requires_grad_()
        optimizer = PlainOptimizer(kind, [weights], 0.01)
        if saved:
            optimizer.load_state_dict(saved.state())
        for slope in slopes:
            optimizer.zero_grad()
            (weights * slope).sum().backward()
            optimizer.step()
        return weights, Snapshot.of(optimizer.state_dict())

    halfway, saved = descend(start, slopes[:3])
    assert torch.equal(descend(halfway, slopes[3:], saved)[0], descend(start, slopes)[0])
