from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from study.sca.leakage import Leakage
from study.sca.metrics.attack_sets import AttackSets
from study.sca.networks.blueprints import rebuild
from study.sca.networks.cost import training_cost, training_memory
from study.sca.networks.shares import ShareNetwork
from study.sca.tweaks import Tweak, tweak_changes
from study.training.regularizers import REGULARIZERS, BatchNorm, Dropout
from tests.builders import dataset, mlp, train

XOR = {"network": "xor", "share_features": 2, "dense_layers": 0, "initializer": "random_uniform"}
RECIPE = {"optimizer": "adamw", "weight_decay": 0.03, "lr_schedule": "one_cycle"}


def xor(regularizer=None, **changes):
    return mlp(regularizer, **XOR | RECIPE | changes)


@pytest.mark.parametrize(
    ("classes", "bits", "label"),
    [(256, 8, int), (9, 8, int.bit_count), (5, 4, int.bit_count), (12, 4, int)],
)
def test_the_output_sums_over_all_pairs_of_shares(classes, bits, label):
    torch.manual_seed(0)
    network = ShareNetwork([nn.Linear(5, 3), nn.Linear(5, 3)], 3, classes)
    trace = 3 * torch.randn(1, 5)
    table = torch.tensor([[(s >> bit & 1) - 0.5 for bit in range(bits)] for s in range(2**bits)])
    first, second = (
        (-(branch(trace) - table @ weights).square().sum(dim=1) / 2).softmax(dim=0).tolist()
        for branch, weights in zip(
            network.branches, network.bit_weights.view(2, bits, 3), strict=True
        )
    )
    expected = np.zeros(256)
    for a, b in np.ndindex(2**bits, 2**bits):
        expected[label(a ^ b)] += first[a] * second[b]
    np.testing.assert_allclose(network(trace).detach().exp()[0], expected[:classes], rtol=0.01)


@pytest.mark.parametrize("leakage", [Leakage.ID, Leakage.HW])
def test_it_breaks_the_masked_device_without_masks_and_can_be_built_again(leakage):
    data = dataset(leakage, 4000, noise=0.3, sets=AttackSets(1, 400, 100, attacks=20))
    result = train(data, xor(learning_rate=0.05, epochs=8), 4000, 0)
    # A centred product needs 101 traces, and the best possible attack 7.
    assert result.row["tn"] <= 25
    network = rebuild(result.description["network"], result.weights, None)
    inputs = torch.from_numpy(data.scaler(4000).apply(data.attack_inputs.blocks[0]))
    loss = nn.functional.cross_entropy(network(inputs), torch.tensor(data.attack.labels).long())
    assert loss.item() == pytest.approx(result.row["val_loss"], rel=1e-4)
    assert network.to("meta")(inputs.to("meta")).shape == (400, data.classes)


@pytest.mark.parametrize("regularizer", [Dropout(), BatchNorm()])
def test_both_branches_get_a_remedys_layers_behind_their_first(regularizer):
    for branch in xor(regularizer, dense_layers=1).build(16, 256).branches:
        assert isinstance(branch[0], nn.Linear) and len(branch[2]) == 2


def test_every_remedy_and_tweak_changes_its_training():
    data, plain = (
        dataset(Leakage.ID, 200, sets=AttackSets(1, 10, 5, 2)),
        xor(dense_layers=1, initializer="he_uniform"),
    )
    tweaks = tweak_changes(plain.hyperparameters)
    assert set(tweaks) == set(Tweak)
    assert tweaks[Tweak.OTHER_OPTIMIZER] == {"optimizer": "rmsprop", "weight_decay": 0}
    variants = [plain.changed(**each) for each in tweaks.values()]
    variants += [replace(plain, regularizer=kind()) for kind in REGULARIZERS.values()]
    trained = [train(data, each, 200, 0).weights for each in variants]
    assert len({each["network.bit_weights"].tobytes() for each in trained}) == len(variants)


def test_its_cost_and_memory_count_both_branches():
    wide = {"dense_layers": 2, "neurons": 2000}
    for measure in (
        lambda each: training_cost(each, 700, 9, 50_000),
        lambda each: training_memory(each, 700, 9),
    ):
        assert measure(xor(**wide)) / measure(mlp(**wide)) == pytest.approx(2, rel=0.1)
