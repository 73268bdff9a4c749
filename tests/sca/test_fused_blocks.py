from dataclasses import replace

import numba
import numpy as np
import pytest
import torch

from study.sca.networks.architecture import (
    Activation,
    Architecture,
    ConvBlock,
    Initializer,
    Padding,
    Pooling,
)
from study.sca.networks.convolutions import Convolutions
from study.training.kernels import lanes


def random_blocks(seed):
    rng = np.random.default_rng(seed)
    blocks = tuple(
        ConvBlock(
            int(rng.integers(1, 14)),
            int(rng.integers(1, 21)),
            list(Pooling)[rng.integers(2)],
            *rng.integers(1, 11, size=2).tolist(),
        )
        for _ in range(rng.integers(1, 4))
    )
    activation, padding = list(Activation)[seed % 3], list(Padding)[seed // 3 % 2]
    stride, samples, batch = (int(rng.integers(1, most)) for most in (4, 400, 80))
    torch.manual_seed(seed)
    blocks = tuple(replace(block, stride=stride) for block in blocks)
    shape = Architecture(1, 1, activation, Initializer.HE_UNIFORM, False, blocks, padding)
    return Convolutions(shape, samples), torch.randn(batch, samples, requires_grad=True)


def outputs_and_gradients(function, inputs, parameters):
    outputs = function(inputs)
    weights = torch.arange(outputs.numel()).sin().view_as(outputs)
    return [outputs, *torch.autograd.grad((outputs * weights).sum(), [inputs, *parameters])]


@pytest.mark.parametrize("seed", range(90))
def test_fused_blocks_equal_the_plain_layers_with_every_gradient(seed):
    blocks, inputs = random_blocks(seed)
    fused, plain = (
        outputs_and_gradients(each, inputs, blocks.parameters()) for each in (blocks, blocks.plain)
    )
    assert "Fused" in type(fused[0].grad_fn).__name__
    for ours, theirs in zip(fused, plain, strict=True):
        torch.testing.assert_close(
            ours, theirs, rtol=1e-4, atol=1e-6 + 1e-4 * float(theirs.detach().abs().max())
        )


@pytest.mark.parametrize("seed", range(6))
def test_ties_in_a_flat_trace_pass_the_gradient_once(seed):
    blocks, inputs = random_blocks(seed)
    flat = torch.ones_like(inputs, requires_grad=True)
    fused, plain = (
        outputs_and_gradients(each, flat, blocks.parameters())[-1]
        for each in (blocks, blocks.plain)
    )
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_diverged_weight_shows_in_the_output(seed):
    blocks, inputs = random_blocks(seed)
    blocks.plain[1].bias.data.fill_(torch.nan)
    assert blocks(inputs).isnan().all()


def test_the_vector_exponential_is_as_exact_as_float32():
    @numba.njit
    def apply(values):
        for slot in range(len(values) // lanes.LANES):
            lanes.store(values, slot, lanes.expm1(lanes.load(values, slot)))

    values = -np.geomspace(1e-20, 1e4, 1 << 14, dtype=np.float32)
    expected = np.expm1(values.astype(float))
    apply(values)
    np.testing.assert_allclose(values, expected, rtol=2.4e-7)
