"""Models trained per hour on one GPU: ours beside a plain PyTorch loop. Needs no Ray.

python -m benchmarks.gpu [--workers 4] [--epochs 10] [--traces 50000]
"""

import argparse
import multiprocessing
import time
from functools import cache, partial

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.panel import PANEL, SAMPLES, classes_of
from study.sca.networks.configuration import Configuration
from study.training.devices import dedicate_process, reproducible
from study.training.examples import BlockArray, ScaledExamples, Scaler
from study.training.training import Training


@cache
def data(count):
    rng = np.random.default_rng(0)
    inputs = BlockArray([rng.integers(-100, 100, (count, SAMPLES), np.int8)])
    return inputs, rng.integers(9, size=count), Scaler.fit(inputs, min(count, 5000))


@cache
def scaled_on_host(count):
    inputs, labels, scaler = data(count)
    scaled = torch.tensor((inputs.blocks[0] - scaler.mean) * scaler.scale)
    return TensorDataset(scaled, torch.tensor(labels))


def plain(name, epochs, count, device):
    """Scaled traces in host memory, a DataLoader, and torch's default optimisers."""
    drawn = PANEL[name]
    loader = DataLoader(scaled_on_host(count), drawn["batch_size"], shuffle=True)
    network = Configuration(drawn).build(SAMPLES, classes_of(name[0])).to(device)
    kind = torch.optim.Adam if drawn["optimizer"] == "adam" else torch.optim.RMSprop
    optimizer = kind(network.parameters(), drawn["learning_rate"])
    for _ in range(epochs):
        for batch, classes in loader:
            loss = torch.nn.functional.cross_entropy(network(batch.to(device)), classes.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()


def ours(name, epochs, count, device, graphed):
    configuration = Configuration(PANEL[name] | {"epochs": epochs})
    build = partial(configuration.build, SAMPLES, classes_of(name[0]))
    examples = ScaledExamples(*data(count), device)
    with reproducible():
        list(Training(build, examples, count, configuration.recipe, 0, graphed).epochs())


def warm_up(ready, count, device):
    """A study's workers live for hours, so their start is not counted on either side."""
    dedicate_process()
    scaled_on_host(count)
    for name in PANEL:
        ours(name, 1, count, device, False)
    ready.wait()


def models_per_hour(train, workers, arguments, *more):
    device, spawn = torch.device(arguments.device), multiprocessing.get_context("spawn")
    jobs = [(name, arguments.epochs, arguments.traces, device, *more) for name in PANEL] * workers
    ready = spawn.Barrier(workers + 1)
    with spawn.Pool(workers, warm_up, (ready, arguments.traces, device)) as pool:
        ready.wait(timeout=600)
        started = time.perf_counter()
        pool.starmap(train, jobs, chunksize=1)
        return 3600 * len(jobs) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4, help="on the card; a study has up to 4")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--traces", type=int, default=50_000)
    parser.add_argument("--device", default="cuda", help="cpu only shows that this script runs")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "torch finds no CUDA device here.\n")
    baseline = models_per_hour(plain, 1, arguments)
    print(f"The plain loop: {baseline:,.0f} models of {arguments.epochs} epochs per hour")
    shared = models_per_hour(plain, arguments.workers, arguments)
    print(f"The same, {arguments.workers} at a time: {shared:,.0f}, {shared / baseline:.1f}×")
    for graphed in (False, True):
        for workers in sorted({1, arguments.workers}):
            rate = models_per_hour(ours, workers, arguments, graphed)
            path = "CUDA graphs" if graphed else "no graphs"
            print(
                f"Ours, {workers} at a time, {path}: {rate:,.0f}, {rate / baseline:.1f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
