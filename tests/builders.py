"""Small data sets, configurations and rows for tests."""

import json
import math
from dataclasses import replace
from functools import partial

import numpy as np

from study.robustness import trial
from study.robustness.design import Design
from study.robustness.terms import Norm
from study.sca.leakage import AesTarget, Leakage
from study.sca.methods.dataset import Dataset
from study.sca.methods.network import Network
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.networks.configuration import Configuration
from study.sca.simulator import Device, Simulator
from study.training.devices import reproducible
from study.training.examples import BlockArray
from study.training.host import Host
from study.training.regularizers import Regularizer
from study.training.training import Training
from study.training.turns import on_stream

MLP = {
    "network": "mlp",
    "dense_layers": 2,
    "neurons": 20,
    "activation": "elu",
    "initializer": "glorot_uniform",
    "batch_norm": False,
    "optimizer": "adam",
    "learning_rate": 5e-3,
    "batch_size": 100,
    "epochs": 2,
}

CONVOLUTION = {
    "network": "cnn",
    "conv_layers": 1,
    "filters": 4,
    "kernel_1": 5,
    "pool_type_1": "max",
    "pool_size_1": 2,
    "pool_stride_1": 2,
}

PUBLISHED_PARTS = {
    "input_scaling": "per_trace",
    "input_pool": 2,
    "conv_batch_norm": "before_pooling",
}

PAPER_SPACES = ["cnn_hd", "cnn_hw", "cnn_id", "mlp_hd", "mlp_hw", "mlp_id"]


def mlp(regularizer=None, **changes):
    return Configuration(MLP | changes, regularizer or Regularizer())


def random_fields(rng, count, key=None):
    def random_bytes(rows):
        return rng.integers(256, size=(rows, 16), dtype=np.uint8)

    keys = random_bytes(1) if key is None else np.full((1, 16), key, np.uint8)
    return {
        "plaintext": random_bytes(count),
        "ciphertext": random_bytes(count),
        "key": np.repeat(keys, count, axis=0),
    }


def attack_on(fields, target, sets, seed=0):
    return EvaluationSet(sets, target.hypotheses(fields), target.keyed_bytes(fields), seed)


def dataset(leakage=Leakage.HD, profiling=2000, noise=2.0, samples=16, sets=None):
    sets = sets or AttackSets(2, 400, 200, attacks=20)
    target = AesTarget(leakage, 3)
    source = Simulator(Device.leaking(leakage), 3, noise, samples).source(profiling, sets.total)
    return Dataset(
        BlockArray(list(source.profiling.blocks())),
        target.true_labels(source.profiling.fields),
        target.classes,
        BlockArray(list(source.attack.blocks())),
        attack_on(source.attack.fields, target, sets),
    )


def train(data, configuration, size, seed, prune_below=-math.inf, **host):
    """The result of the network's last epoch."""
    host = Host(**host)
    with reproducible(), on_stream(host.device):
        return Network(configuration, seed, prune_below).run(data, size, host)[-1]


def fit(configuration, examples, count, seed=0):
    """A finished training on 8 samples and 9 classes."""
    build = partial(configuration.build, 8, 9)
    training = Training(build, examples, count, configuration.recipe, seed)
    list(training.epochs())
    return training


def images_and_design(network="cnn", **changes):
    """For a robustness training of a second or so."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=220)
    pixels = rng.integers(120, size=(220, 1, 12, 12), dtype=np.uint8)
    pixels[np.arange(220), 0, 1 + 3 * labels] += 120
    parts = BlockArray([pixels[:200]]), labels[:200], BlockArray([pixels[200:]]), labels[200:]
    design = Design(network, 3, 16, 0.01, 11, 200, 20, Norm.L2, (1.0, 3.0))
    return trial.Dataset(*parts, classes=4), replace(design, **changes)


def comparable(results):
    """All of a job's results but the time, in a form for `==`."""
    return [
        (
            json.dumps([{**each.row, "seconds": 0}, each.curves, each.description], sort_keys=True),
            {name: values.tobytes() for name, values in each.weights.items()},
        )
        for each in results
    ]


def log_softmax(logits):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return (shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))).astype(np.float32)


def row(set_tn=(None, None), set_ge=None, **changes):
    """A finished training with these per-set results under both scores."""
    set_ge = set_ge or [100.0 if tn is None else 1.0 for tn in set_tn]
    attack = {"set_tn": list(set_tn), "set_ge": list(set_ge), "pooled_rank": set_ge[-1]}
    return {
        **{"space": "mlp_hw", "byte": 2, "model": 0, "variant": "baseline", "repeat": 0},
        **{
            "profiling_size": 100,
            "screening": False,
            "status": "ok",
            "leakage": "hw",
            "classes": 9,
        },
        **{"shared_key": False, "attack_traces": 1000, "attack_sets": len(set_tn), "lead": 0.0},
        **{"selection_sets": max(len(set_tn) // 2, 1), "pooled_traces": 2000},
        **attack,
        **{f"{name}_posterior": value for name, value in attack.items()},
        "journal": "attacks" if "method" in changes else "trials",
        **changes,
    }


def bars(path, count=400, side=12):
    """Four classes of noisy images, each with a bright row of its own."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=count)
    images = rng.integers(120, size=(count, side, side), dtype=np.uint8)
    images[np.arange(count), 1 + 3 * labels] += 120
    np.savez(path, images=images, labels=labels)
    return path
