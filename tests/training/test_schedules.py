"""The rate of each step, read off a weight that always gets the same gradient."""

import math
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from study.training.devices import CPU
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.host import Host
from study.training.optimizers import Optimizer, PlainOptimizer, make_optimizer
from study.training.regularizers import EarlyStopping, Regularizer
from study.training.schedules import Schedule
from study.training.snapshots import Snapshot
from study.training.training import Recipe, Training
from tests.training.graph_stand_in import graphs  # noqa: F401

PEAK, EPOCHS, BATCH = 0.01, 5, 10


def one_cycle(done):
    if done > 0.8:
        return 0.1 - 0.099 * (done - 0.8) / 0.2
    return 1 - 0.9 * abs(done - 0.4) / 0.4


SHAPES = {
    "constant": lambda done: 1,
    "one_cycle": one_cycle,
    "cosine": lambda done: math.cos(math.pi / 2 * done) ** 2,
}


class Slope(nn.Module):
    """Logs its weight at every step, with tensors only, so that a replay does too."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))
        self.register_buffer("log", torch.zeros(100))
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))

    def forward(self, inputs):
        if self.training:
            self.log.index_copy_(0, self.steps, self.weight.detach())
            self.steps += 1
        first = (self.weight - self.weight.detach()).expand(len(inputs))
        return torch.stack([first, torch.zeros_like(first)], dim=1)


def start(schedule, optimizer="adam", count=95, regularizer=None, replays=False):
    inputs = BlockArray([np.zeros((count, 1))])
    examples = ScaledExamples(inputs, np.zeros(count), Scaler.fit(inputs, count), CPU)
    parts = PEAK, BATCH, EPOCHS, regularizer or Regularizer(), Schedule(schedule)
    return Training(
        Slope, examples, count, Recipe(Optimizer(optimizer), *parts), 0, Host(replays=replays)
    )


def assert_follows(training, schedule, steps_per_epoch, optimizer="adam"):
    """Under a steady gradient Adam moves by the rate, and RMSprop by the rate / √(1 − 0.9^n)."""
    for _ in range(EPOCHS):
        training.step()
    network, steps = training.network, EPOCHS * steps_per_epoch
    assert network.steps == steps
    moves = np.diff([*network.log[:steps], network.weight.item()])
    if optimizer == "rmsprop":
        moves *= np.sqrt(1 - 0.9 ** np.arange(1, steps + 1))
    expected = [SHAPES[schedule](step / steps) for step in range(steps)]
    np.testing.assert_allclose(moves / PEAK, expected, atol=1e-4)


@pytest.mark.parametrize("optimizer", Optimizer)
@pytest.mark.parametrize("schedule", SHAPES)
def test_each_step_has_the_schedules_rate(schedule, optimizer):
    assert_follows(start(schedule, optimizer), schedule, 10, optimizer)


def test_a_schedule_spans_the_steps_that_are_really_taken():
    assert_follows(start("one_cycle", count=91), "one_cycle", 9)
    assert_follows(start("one_cycle", count=100, regularizer=EarlyStopping()), "one_cycle", 9)


@pytest.mark.parametrize("optimizer", Optimizer)
def test_a_replayed_step_has_the_schedules_rate(optimizer, graphs, monkeypatch):  # noqa: F811
    # RMSprop as on a card, where it never reads its rate back.
    on_card = partial(torch.optim.RMSprop, foreach=True)
    monkeypatch.setattr(
        torch.optim, "RMSprop", lambda *given, **_: on_card(*given, capturable=True)
    )
    monkeypatch.setattr(
        sys.modules["torch.optim.rmsprop"], "_get_capturable_supported_devices", lambda: ["cpu"]
    )
    assert_follows(start("one_cycle", optimizer, replays=True), "one_cycle", 10, optimizer)
    assert graphs.replays == EPOCHS * 9 - 3


@pytest.mark.parametrize("replays", [False, True])
def test_a_schedule_goes_on_from_a_snapshot(replays, request):
    if replays:
        request.getfixturevalue("graphs")
    whole, resumed = (start("one_cycle", "adamw", replays=replays) for _ in range(2))
    whole.step(), whole.step()
    resumed.load_state_dict(Snapshot.of(whole.state_dict()).state())
    assert len(list(whole.epochs())) == len(list(resumed.epochs())) == EPOCHS - 2
    assert torch.equal(resumed.network.log, whole.network.log)


@pytest.mark.parametrize("make", [make_optimizer, PlainOptimizer])
@pytest.mark.parametrize(("kind", "left"), [("adamw", 0.95 * 0.9), ("adam", 1), ("rmsprop", 1)])
def test_only_adamw_decays_at_each_steps_rate_and_spares_the_biases(make, kind, left):
    weight, bias = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2))
    weight.grad, bias.grad = torch.zeros(2, 2), torch.zeros(2)
    optimizer = make(Optimizer(kind), [weight, bias], 1.0, 0.5)
    optimizer.follow(np.array([0.1, 0.2]))
    optimizer.step(), optimizer.step()
    assert weight.flatten().tolist() == pytest.approx([left] * 4) and bias.tolist() == [1, 1]
