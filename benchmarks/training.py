"""Training speed on the panel, on one core: ours beside Keras, or beside each plain path.

python -m benchmarks.training [--keras PYTHON] [--fast-paths blocks optimiser onednn dropout]
"""

import os
import tempfile
import time
from functools import partial
from itertools import pairwise
from statistics import geometric_mean, median
from unittest import mock

import numpy as np
import torch

from benchmarks.panel import PANEL, SAMPLES, classes_of
from benchmarks.rival import ask_keras, parser_with_keras
from study.sca.networks.configuration import Configuration
from study.sca.networks.convolutions import Convolutions
from study.training import optimizers, regularizers
from study.training.devices import dedicate_process, reproducible
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.kernels import dense, dropout
from study.training.training import Training
from study.training.weights import count_parameters

EPOCHS = 4
"""The first pays for compiling and allocating, on both sides, and is not counted."""
EPOCH_SECONDS = 0.7
STALL_SECONDS = 180
CPU = torch.device("cpu")
TRACES = np.random.default_rng(0).normal(0, 25, (54_000, SAMPLES)).astype(np.int8)
INPUTS = BlockArray(np.array_split(TRACES, 3))
SCALER = Scaler.fit(INPUTS, 5000)


PLAIN_PATHS = {
    "blocks": mock.patch.object(Convolutions, "forward", lambda self, x: self.plain(x)),
    "optimiser": mock.patch("study.training.training.make_optimizer", optimizers.plain_optimizer),
    "onednn": mock.patch.object(dense.Dense, "forward", torch.nn.Linear.forward),
    "dropout": mock.patch.object(dropout.Dropout, "forward", torch.nn.Dropout.forward),
}


def labels_for(classes):
    return np.random.default_rng(1).integers(classes, size=len(TRACES))


def our_speed(drawn, classes, count, regularizer=regularizers.Regularizer):
    """Traces per second, and the parameters."""
    configuration = Configuration(drawn | {"epochs": EPOCHS}, regularizer())
    examples = ScaledExamples(INPUTS, labels_for(classes), SCALER, CPU)
    build = partial(configuration.build, SAMPLES, classes)
    training = Training(build, examples, count, configuration.recipe, 0)
    with reproducible():
        ends = [time.perf_counter() for _ in training.epochs()]
    return count / median(np.diff(ends)), count_parameters(training.network)


def gain(path, drawn, classes, count):
    """The best of short runs in turn, since a shared machine's speed drifts by 20%."""
    fast, slow = [], []
    regularizer = regularizers.REGULARIZERS.get(path, regularizers.Regularizer)
    count = max(count // 4 // drawn["batch_size"], 1) * drawn["batch_size"]
    for _ in range(4):
        fast.append(our_speed(drawn, classes, count, regularizer)[0])
        with PLAIN_PATHS[path]:
            slow.append(our_speed(drawn, classes, count, regularizer)[0])
    return max(fast) / max(slow)


def keras_speed(python, drawn, classes, count, params):
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: f"{folder}/{name}.npy" for name in ("traces", "labels")}
        np.save(paths["traces"], (TRACES[:count] - SCALER.mean) * SCALER.scale)
        np.save(paths["labels"], labels_for(classes)[:count])
        task = {"task": "speed", "drawn": drawn, "classes": classes, "epochs": EPOCHS, **paths}
        answer = ask_keras(python, STALL_SECONDS, **task)
    assert not answer or answer["params"] == params
    return answer and count / median(answer["seconds"])


def operations(drawn, classes):
    """Per trace, in the products that must be computed: the first layer has no input gradient."""
    architecture = Configuration(drawn).architecture
    products = [
        min(pooling.outputs * pooling.size, window.outputs)
        * min(window.size, window.length)
        * channels
        * block.filters
        for channels, block, window, pooling in architecture.windows(SAMPLES)
    ]
    products += [a * b for a, b in pairwise(architecture.dense_widths(SAMPLES, classes))]
    return 6 * sum(products) - 2 * products[0]


def product_limit():
    """Operations per second of a large matrix product, by the faster library."""
    layer, inputs, seconds = dense.Dense(1024, 1024), torch.randn(1024, 1024), []
    for forward in [dense.Dense.forward, torch.nn.Linear.forward] * 10:
        started = time.perf_counter()
        forward(layer, inputs)
        seconds.append(time.perf_counter() - started)
    return 2 * 1024**3 / min(seconds)


def main():
    parser = parser_with_keras(__doc__)
    parser.add_argument(
        "--fast-paths", nargs="+", choices=PLAIN_PATHS, default=[], help="turn off each"
    )
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    dedicate_process()
    limit, ratios = product_limit(), []
    print(f"The limit is {limit / 1e9:.0f} GFLOP/s")
    for (space, model), drawn in PANEL.items():
        classes, batch = classes_of(space), drawn["batch_size"]
        rough, params = our_speed(drawn, classes, batch)
        count = min(max(round(rough * EPOCH_SECONDS / batch), 6) * batch, len(TRACES))
        ours = our_speed(drawn, classes, count)[0]
        line = f"{space} {model}: {params:,} parameters, {ours:,.0f} traces/s"
        line += f", {ours * operations(drawn, classes) / limit:.0%} of the limit"
        if arguments.keras:
            theirs = keras_speed(arguments.keras, drawn, classes, count, params)
            ratios += [ours / theirs] if theirs else []
            line += f"; Keras {theirs:,.0f}, {ratios[-1]:.2f}×" if theirs else "; Keras stalled"
        for name in arguments.fast_paths:
            line += f"; {name} {gain(name, drawn, classes, count):.2f}×"
        print(line, flush=True)
    if ratios:
        print(
            f"Geometric mean of {len(ratios)}: {geometric_mean(ratios):.2f}×, least"
            f" {min(ratios):.2f}×"
        )


if __name__ == "__main__":
    main()
