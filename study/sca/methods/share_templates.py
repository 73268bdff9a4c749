"""The attack of an evaluator who knows the masks of the profiling traces."""

import torch
from torch import Tensor

from study.sca.intake.inputs import are_few
from study.sca.methods.classical import FittedModel, ProfilingTraces
from study.sca.methods.masked import MaskedMethod
from study.sca.methods.share_model import (
    POINT_COUNTS,
    SHRINKAGES,
    ShareMoments,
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
        kept: list[tuple[Tensor, SharePair]] = []
        total = torch.zeros(len(labels) - fitted, traces.classes)
        for masks in torch.tensor(traces.masks[traces.rows], dtype=torch.int64).T:
            points, pair, scores = _best_pair(inputs, labels, masks, fitted, traces.classes)
            before, after = (information(each, labels[fitted:]) for each in (total, total + scores))
            if not kept or after > before:
                kept.append((points, pair))
                total += scores
        return share_network(kept, traces.samples, log_prior)


def _best_pair(
    inputs: Tensor, labels: Tensor, masks: Tensor, fitted: int, values: int
) -> tuple[Tensor, SharePair, Tensor]:
    """Its points, the model of all traces, and the held-out scores of that of the first `fitted`.

    The held-out traces choose the number of points, the shrinkage, and equal or free bit weights.
    """
    bits = signed_bits(values)
    terms = torch.cat([bits[masks], bits[masks ^ labels]], dim=1)
    trial = ShareMoments.of(inputs[:fitted], terms[:fitted])
    order, equal = _leakiest(trial), torch.ones(2, bits.shape[1])
    counts = {min(count, len(order), max(fitted // 4, 2)) for count in POINT_COUNTS}

    def fit(moments: ShareMoments, count: int, shrinkage: float, is_free: bool) -> SharePair:
        part = moments.at(order[:count])
        pair = part.model(part.slopes(None if is_free else equal), shrinkage)
        if are_few(own := masks.numpy().astype("u1"), values):
            pair.bias[0] += torch.tensor(class_log_prior(own, values))
        return pair

    def gain(choice: tuple[int, float, bool]) -> float:
        """Given y, both shares tell the mask. That is measured far better than y itself is."""
        pair, held = fit(trial, *choice), inputs[fitted:, order[: choice[0]]]
        log_probs = pair.mask_logits(held, labels[fitted:]).log_softmax(dim=1)
        return float(log_probs.gather(1, masks[fitted:, None]).clamp(min=_WORST_MISS).mean())

    choices = [(n, s, free) for n in sorted(counts) for s in SHRINKAGES for free in (False, True)]
    best = max(choices, key=gain)
    points = order[: best[0]]
    scores = fit(trial, *best)(inputs[fitted:, points])
    return points, fit(ShareMoments.of(inputs, terms), *best), scores


def _leakiest(moments: ShareMoments) -> Tensor:
    """The samples' positions, the best of each share in turn."""
    explained = moments.cross**2 / moments.samples.diagonal().clamp(min=1e-9)[:, None]
    by_share = explained.reshape(len(explained), 2, -1).sum(dim=2)
    return by_share.argsort(dim=0, descending=True).argsort(dim=0).amin(dim=1).argsort(stable=True)
