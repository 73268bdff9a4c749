"""Every shipped network against itself in float64, which no fast kernel computes.

The widths are those that do not fill a vector of 8 or 16 channels, where kernels go wrong.
"""

import copy

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from study.robustness.networks import FAMILIES, build_network
from study.training.kernels import dense
from tests.builders import mlp


class RefuseStridedPointwise(TorchDispatchMode):
    """oneDNN may overrun its memory on these and still give the right numbers, or end pytest."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.convolution.default:
            _, weight, _, stride, *_ = args
            assert max(weight.shape[2:]) > 1 or max(stride) == 1, "a strided convolution of one tap"
        return function(*args, **(kwargs or {}))


def outputs_and_gradients(network, inputs):
    leaves = {"inputs": inputs.clone().requires_grad_(), **dict(network.named_parameters())}
    with RefuseStridedPointwise():
        outputs = network(leaves["inputs"])
    loss = functional.cross_entropy(outputs, torch.arange(len(outputs)) % 9, reduction="sum")
    gradients = torch.autograd.grad(loss, list(leaves.values()))
    return {"outputs": outputs.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_agrees_with_float64(network, inputs):
    exact = outputs_and_gradients(copy.deepcopy(network).double(), inputs.double())
    assert exact["inputs"].any()
    # What batch normalisation cancels has a gradient of zero, and only rounding is left of it.
    rounding = 1e-5 * max(each.abs().max() for each in exact.values())
    for name, values in outputs_and_gradients(network, inputs).items():
        error = (values - exact[name]).abs().max()
        assert error <= 1e-3 * exact[name].abs().max() + rounding, name


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 7, 8, 12])
@pytest.mark.parametrize("family", FAMILIES)
def test_image_networks_in_training_and_under_attack(family, width, monkeypatch):
    # A ReLU's input that rounds across zero changes a gradient by percents, in any precision.
    monkeypatch.setattr(functional, "relu", functional.silu)
    torch.manual_seed(0)
    shape = (3 if family == "resnet" else 1, 28, 28)
    network, images = build_network(family, width, shape, 10), torch.rand(5, *shape)
    assert_agrees_with_float64(network.train(), images)
    assert_agrees_with_float64(network.eval(), images)


@pytest.mark.parametrize("side", [8, 9])
def test_a_resnets_shortcut_is_the_strided_convolution_of_stored_models(side):
    torch.manual_seed(0)
    network = build_network("resnet", 2, (3, side, side), 10)
    inputs, weight = torch.rand(3, 2, side, side), network.state_dict()["3.shortcut.weight"]
    assert weight.shape == (4, 2, 1, 1)
    expected = functional.conv2d(inputs.double(), weight.double(), stride=2)
    torch.testing.assert_close(network[3].shortcut(inputs), expected.float())


@pytest.mark.parametrize("neurons", [1, 2, 3, 10])
@pytest.mark.parametrize("batch_norm", [False, True])
def test_mlps(neurons, batch_norm, monkeypatch):
    monkeypatch.setattr(dense, "USES_ONEDNN", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(dense, "_SMALLEST_PRODUCT", 0)
    torch.manual_seed(0)
    network = mlp(neurons=neurons, batch_norm=batch_norm).build(700, 9)
    assert_agrees_with_float64(network, torch.randn(100, 700))


@pytest.mark.parametrize("filters", [1, 2, 3, 4, 12])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (1, 3), (4, 1), (5, 2)])
@pytest.mark.parametrize("batch_norm", [False, True], ids=["fused", "batch_norm"])
def test_cnns(filters, kernel, stride, batch_norm):
    block = {"kernel": kernel, "pool_type": "average", "pool_size": 2, "pool_stride": 2}
    layers = {f"{name}_{layer}": value for name, value in block.items() for layer in (1, 2)}
    shape = mlp(conv_layers=2, filters=filters, conv_stride=stride, batch_norm=batch_norm, **layers)
    torch.manual_seed(0)
    assert_agrees_with_float64(shape.build(360, 9), torch.randn(20, 360))
