"""The rival on a GPU: a competent PyTorch loop, with nothing of ours but the networks.

Its traces are scaled once and stay on the card, it has no DataLoader, never waits within an epoch,
and ranks keys on the card. It does less than a study: one score, no best epoch, no attribution.
"""

import multiprocessing
import time

import torch
from torch.nn import functional

from benchmarks.panel import SAMPLES
from study.sca.methods.network import GE_EVERY

_PREDICTED = 2000


class PlainLoop:
    def __init__(self, capture, device, tf32):
        torch.set_num_threads(1)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        self.device, self.sets = device, capture.sets
        profiling, attack = (self._tensor(x).float() for x in (capture.profiling, capture.attack))
        deviation, mean = torch.std_mean(profiling, dim=0)
        self.profiling, self.attack = (x.sub_(mean).div_(deviation) for x in (profiling, attack))
        self.labels = {n: self._tensor(each).long() for n, each in capture.labels.items()}
        self.guesses = {
            n: self._tensor(e.hypotheses).long() for n, e in capture.evaluations.items()
        }
        self.draws = [self._tensor(self.sets.draws(0, n)).long() for n in range(self.sets.sets)]

    def train(self, classes, configuration):
        """Returns the guessing entropy."""
        recipe, labels, guesses = configuration.recipe, self.labels[classes], self.guesses[classes]
        network = configuration.build(SAMPLES, classes).to(self.device)
        if recipe.optimizer == "adam":
            optimizer = torch.optim.Adam(
                network.parameters(), recipe.learning_rate, eps=1e-7, fused=True
            )
        else:
            optimizer = torch.optim.RMSprop(network.parameters(), recipe.learning_rate, 0.9, 1e-7)
        prior, curve = (labels.bincount(minlength=classes) + 1).log(), []
        first_set = self.sets.rows(0)
        for epoch in range(1, recipe.epochs + 1):
            total = torch.zeros((), device=self.device)
            for rows in torch.randperm(len(labels), device=self.device).split(recipe.batch_size):
                loss = functional.cross_entropy(network(self.profiling[rows]), labels[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.detach()
            outputs = _predict(network, self.attack[first_set])
            curve.append((total.item(), functional.nll_loss(outputs, guesses[first_set, 0]).item()))
            if epoch % GE_EVERY == 0:
                curve.append(self._ge(outputs - prior, guesses[first_set], 0)[-1].item())
        curve.append((_predict(network, self.profiling).argmax(1) == labels).float().mean().item())
        scores, sets = _predict(network, self.attack) - prior, range(self.sets.sets)
        curves = [self._ge(scores[self.sets.rows(n)], guesses[self.sets.rows(n)], n) for n in sets]
        return torch.stack(curves).mean(dim=0)[-1].item()

    def _ge(self, scores, guesses, number):
        totals = scores.gather(1, guesses)[self.draws[number]].cumsum(dim=1)
        return (256 - (totals < totals[..., :1]).sum(dim=2)).float().mean(dim=0)

    def _tensor(self, array):
        return torch.tensor(array, device=self.device)


@torch.no_grad()
def _predict(network, traces):
    return torch.cat([network(batch).log_softmax(dim=1) for batch in traces.split(_PREDICTED)])


def train_all(capture, models, device, tf32, processes):
    """The guessing entropies, and the seconds without the processes' start."""
    spawn = multiprocessing.get_context("spawn")
    ready = spawn.Barrier(processes + 1)
    with spawn.Pool(processes, _start, (ready, models[-2:], capture, device, tf32)) as pool:
        ready.wait(timeout=600)
        started = time.perf_counter()
        return pool.starmap(_train, models, chunksize=1), time.perf_counter() - started


def _start(ready, warm_up, *arguments):
    global _loop
    _loop = PlainLoop(*arguments)
    for classes, configuration in warm_up:
        _loop.train(classes, configuration.changed(epochs=1))
    ready.wait()


def _train(classes, configuration):
    return _loop.train(classes, configuration)
