"""The attack of an evaluator who knows the masks of the profiling traces."""

from itertools import product

import torch
from torch import Tensor

from study.sca.intake.inputs import are_few
from study.sca.methods.classical import FittedModel, ProfilingTraces
from study.sca.methods.masked import MaskedMethod
from study.sca.methods.share_model import (
    SHRINKAGES,
    ShareMoments,
    bases,
    information,
    share_network,
)
from study.sca.metrics.evaluation import class_log_prior
from study.sca.metrics.information import LogProbs
from study.sca.networks.second_order import SharePair, signed_bits

_WORST_MISS = -12.0
"""In nats. One spike should not choose the model."""


class ShareTemplates(MaskedMethod):
    """A Gaussian template for each share, summed over the mask, which the attack does not know."""

    name = "share_templates"

    def fit(self, traces: ProfilingTraces, log_prior: LogProbs) -> FittedModel:
        """Each of the value's masks gets a pair of templates, if that adds information.

        ASCAD's S-box output, for one, leaks under its own mask and under the table's.
        """
        assert traces.masks is not None, "the data set has no masks"
        (inputs, labels), fitted = traces.loaded(), len(traces.split()[0].rows)
        kept: list[SharePair] = []
        total = torch.zeros(len(labels) - fitted, traces.classes)
        for masks in torch.tensor(traces.masks[traces.rows], dtype=torch.int64).T:
            pair, scores = _best_pair(inputs, labels, masks, fitted, traces.classes)
            before, after = (information(each, labels[fitted:]) for each in (total, total + scores))
            if not kept or after > before:
                kept.append(pair)
                total += scores
        return share_network(kept, log_prior)


def _best_pair(
    inputs: Tensor, labels: Tensor, masks: Tensor, fitted: int, values: int
) -> tuple[SharePair, Tensor]:
    """The model of all traces, and the held-out scores of the same from the first `fitted`.

    The held-out traces choose what it reads, the shrinkage, and equal or free bit weights.
    """
    bits = signed_bits(values)
    terms = torch.cat([bits[masks], bits[masks ^ labels]], dim=1)
    trial = ShareMoments.of(inputs[:fitted], terms[:fitted])
    explained = trial.cross**2 / trial.samples.diagonal().clamp(min=1e-9)[:, None]
    merits = explained.reshape(len(explained), 2, -1).sum(dim=2).T
    stored = masks.numpy().astype("u1")
    log_prior = torch.tensor(class_log_prior(stored, values)) * are_few(stored, values)

    def fit(
        moments: ShareMoments, basis: Tensor, shrinkage: float, weights: Tensor | None
    ) -> SharePair:
        part = moments.within(basis)
        pair = part.model(part.slopes(weights), shrinkage)
        pair.bias[0] += log_prior
        return pair

    def gain(choice: tuple[Tensor, float, Tensor | None]) -> float:
        """Given y, both shares tell the mask. That is measured far better than y itself is."""
        log_probs = fit(trial, *choice).mask_logits(inputs[fitted:], labels[fitted:]).log_softmax(1)
        return float(log_probs.gather(1, masks[fitted:, None]).clamp(min=_WORST_MISS).mean())

    weights = torch.ones(2, bits.shape[1]), None
    best = max(product(bases(merits, max(fitted // 4, 2)), SHRINKAGES, weights), key=gain)
    return fit(ShareMoments.of(inputs, terms), *best), fit(trial, *best)(inputs[fitted:])
