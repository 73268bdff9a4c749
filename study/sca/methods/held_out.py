"""The control for few profiling keys: the attack key's guess, on traces of other keys.

A model profiled under few keys can learn its labels from the text. It then favours keys near the
profiling keys on any traces, whatever their key. Only the excess of the attack key's lead on the
attack traces over its lead on held-out profiling traces is evidence.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from study.sca.aes import Bytes
from study.sca.intake.inputs import Numbers, are_few, input_numbers, is_first, is_fixed
from study.sca.intake.measurements import Measurements
from study.sca.leakage import GUESSES, INPUT_GROUPS, Target, offsets_between, shifted
from study.sca.methods.dataset import Dataset
from study.sca.metrics.evaluation import EvaluationSet
from study.sca.metrics.information import LogProbs
from study.sca.metrics.lead import bounded_lead, group_totals
from study.sca.metrics.ranking import guess_scores
from study.training.examples import BlockArray, Indices, ScaledExamples, Scaler
from study.training.training import predict
from study.training.turns import OwnGenerator, aside

_FEWEST_HELD_OUT = 100
_MOST_HELD_OUT = 50_000
_MOST_HELD_SHARE = 0.75
_FEWEST_MATCHED_SHARE = 0.25
"""Of the S-box inputs."""
_BATCH_SIZE = 500
_MOST_TEXT_SHARE = 1 / math.sqrt(2)
"""Of the lead: half of the evidence. The rest allows for text that leaks a little differently."""
_RANGE_OF_NOISE = 5.6
"""From the lowest to the highest of 255 normal variables, in deviations. It goes as √(ln N)."""

NO_EXCESS = {"excess_lead": 0.0, "text_pull": math.nan}


@dataclass(frozen=True)
class LabelledRows:
    """Some traces, with their labels under each guess of the attack key."""

    rows: Indices
    hypotheses: Bytes
    keyed_bytes: Bytes


@dataclass(frozen=True)
class HeldOut:
    """The traces that the control is fitted to, and the two sides that it then compares.

    Neither side, `reference` or `confirmation`, has a text that the control was fitted to.
    """

    fitted: Indices
    """The profiling traces that are left to fit."""
    reference: LabelledRows
    """Profiling traces, labelled as if they had the attack key."""
    confirmation: Indices
    """The attack traces that are compared with them."""
    key_offsets: Bytes
    """The offset from each confirmation trace's key byte to that of the first."""
    reference_keys: Bytes | None
    """The key byte that each reference trace really had. None if the profiling keys are fresh."""

    @classmethod
    def of(cls, split: Measurements, target: Target) -> "HeldOut":
        """Holds out `_texts_to_hold`. Their traces under other key bytes are the reference."""
        fields, count = split.profiling.fields, split.profiling.count
        confirmation = np.arange(split.sets.total)[split.sets.confirmation_rows]
        numbers = input_numbers([fields, split.attack.fields], beside_text=())
        texts, attacked = numbers[:count], numbers[count:][confirmation]
        own_keys, keys = target.key_bytes(fields), target.key_bytes(split.attack.fields)
        keys, inputs = keys[confirmation], input_numbers([fields])
        first = np.flatnonzero(is_first(inputs) & ~is_fixed(inputs))
        is_held = np.isin(texts, _texts_to_hold(texts[first], own_keys[first], attacked))
        if is_held[first].mean() > _MOST_HELD_SHARE:  # too few texts to hold any out
            is_held[:] = False
        rows = np.flatnonzero(is_held & (own_keys != np.bincount(keys).argmax()))
        rows = rows[:: len(rows) // _MOST_HELD_OUT + 1]
        held = {name: each[rows] for name, each in fields.items()}
        guessed = np.resize(keys, len(rows))
        hypotheses, keyed = np.zeros((0, target.guesses), np.uint8), np.zeros(0, np.uint8)
        if len(rows):
            hypotheses = target.hypotheses_around(held, guessed)
            keyed = target.keyed_bytes(held, guessed)
        is_new = ~np.isin(attacked, texts[~is_held])
        return cls(
            np.flatnonzero(~is_held),
            LabelledRows(rows, hypotheses, keyed),
            confirmation[is_new],
            offsets_between(keys, keys[0], target.guesses)[is_new],
            own_keys[rows] if are_few(own_keys[first], target.guesses) else None,
        )

    def to_fit(self, data: Dataset, size: int) -> tuple[Dataset, int]:
        """The data of the control of a profiling size, and its own size."""
        rows = self.fitted[:size]
        if rows[-1] == len(rows) - 1:
            return data, len(rows)
        with aside():
            traces, labels = BlockArray([data.profiling.take(rows)]), data.profiling_labels[rows]
        inputs = None if data.profiling_inputs is None else data.profiling_inputs[rows]
        siblings, masks = (None if a is None else a[rows] for a in (data.siblings, data.masks))
        part = replace(data, profiling=traces, profiling_labels=labels, profiling_inputs=inputs)
        return replace(part, siblings=siblings, masks=masks), len(rows)

    def compare(
        self,
        network: nn.Module,
        data: Dataset,
        scalers: tuple[Scaler, Scaler],
        device: torch.device,
    ) -> dict[str, float]:
        """The control's own columns. `scalers` are for the profiling and the attack traces."""
        if not len(self.reference.rows) or not len(self.confirmation):
            return NO_EXCESS

        def outputs(traces: BlockArray, scaler: Scaler, rows: Indices) -> LogProbs:
            examples = ScaledExamples(traces, np.zeros(len(traces)), scaler, device)
            with OwnGenerator(device, 0):
                return predict(network.to(device), examples, rows, _BATCH_SIZE).numpy()

        attacked = outputs(data.attack_inputs, scalers[1], self.confirmation)
        held = outputs(data.profiling, scalers[0], self.reference.rows)
        with aside():
            return self.excess(data.attack, attacked, held)

    def excess(self, attack: EvaluationSet, attacked: LogProbs, held: LogProbs) -> dict[str, float]:
        """The control's columns, from a model's outputs on the confirmation and reference traces.

        A and R are the mean scores per S-box input and guess on the two sides (`_weighted`), and
        a and r their sums over the inputs. Guess 0 is the attack key.

            gain = max(1, the slope of a on r over the wrong guesses, the ratio of the outputs' σ)
            excess_lead = min(bounded_lead(A − gain × R), bounded_lead(A))
            text_pull = max(the range of a over wrong key values − 5.6 σ, 0) / (a[0] − gain × r[0])

        The gain exceeds 1 where the attack traces show the text more strongly. There is no excess
        if gain × r[0], or that of one profiling key alone, reaches a[0] / √2 (half of the
        evidence), or if a wrong guess is 2 σ ahead of the key. `text_pull` is how far the text
        alone moves two guesses apart, beyond noise, over the key's excess: from 1 on, it could put
        a wrong key first. It is 0 under fresh profiling keys.
        """
        rows, reference = self.confirmation, self.reference
        own = LabelledRows(rows, attack.hypotheses[rows], attack.keyed_bytes[rows])
        if not (np.isfinite(attacked).all() and np.isfinite(held).all()):
            return NO_EXCESS
        own_weights, weights = _weights(own, reference)
        attack_scores = _weighted(attacked, own, own_weights)
        text_scores = _weighted(held, reference, weights)
        leads, text_leads = attack_scores.sum(axis=0), text_scores.sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = leads[1:] @ text_leads[1:] / (text_leads[1:] @ text_leads[1:])
            gain = np.nanmax([1, slope, np.sqrt(attacked.var(0).sum() / held.var(0).sum())])
        noise = math.sqrt(attack_scores.var(axis=1).sum())
        text_lead = max(text_leads[0], self._lead_in_worst_session(held), 0)
        if gain * text_lead >= _MOST_TEXT_SHARE * leads[0] or leads.max() > leads[0] + 2 * noise:
            return NO_EXCESS
        # The text favours the same values in every trace, whatever that trace's key.
        columns = shifted(np.arange(attack.guesses), self.key_offsets[:, None], attack.guesses)
        by_value = np.take_along_axis(own.hypotheses, columns, axis=1)
        wrong = _weighted(attacked, replace(own, hypotheses=by_value), own_weights)[:, 1:]
        deviations = _RANGE_OF_NOISE * math.sqrt(math.log(attack.guesses - 1, GUESSES - 1))
        pull = np.ptp(wrong.sum(axis=0)) - deviations * math.sqrt(wrong.var(axis=1).sum())
        pull = 0 if self.reference_keys is None else max(pull, 0)
        lead = min(bounded_lead(attack_scores - gain * text_scores), bounded_lead(attack_scores))
        return {"excess_lead": lead, "text_pull": float(pull / (leads[0] - gain * text_leads[0]))}

    def _lead_in_worst_session(self, held: LogProbs) -> float:
        """The largest lead per trace that the traces of one profiling key surely give the guess.

        Keys come in sessions, which a model can tell apart by their level. It then treats the
        attack traces as those of the session that they resemble. Each of the K sessions counts
        with its mean lead less 1 + √(2 ln K) standard errors, which allows for taking the largest.
        """
        if self.reference_keys is None:
            return 0.0
        scores = guess_scores(held - held.mean(axis=0), self.reference.hypotheses)
        leads = scores[:, 0] - scores.mean(axis=1)
        _, session, sizes = np.unique(self.reference_keys, return_inverse=True, return_counts=True)
        # Traces of one S-box input move together, so each input counts once.
        cells = np.unique(session * INPUT_GROUPS + self.reference.keyed_bytes)
        errors = leads.std() / np.sqrt(np.bincount(cells // INPUT_GROUPS))
        deviations = 1 + math.sqrt(2 * math.log(len(sizes)))
        return float((np.bincount(session, leads) / sizes - deviations * errors).max())


def _texts_to_hold(texts: Numbers, keys: Bytes, attacked: Numbers) -> Numbers:
    """The texts to hold out: first the attack's own, which match best, then each key's latest.

    They are a quarter (100 to 50,000), or all of the attack's if those are more, but never over
    half. `texts` and `keys` have a value per profiling input.
    """
    order = np.argsort(keys, kind="stable")
    counts, lateness = np.bincount(keys), np.empty(len(keys))
    lateness[order] = (np.arange(len(keys)) - counts.cumsum()[keys[order]]) / counts[keys[order]]
    is_match = np.isin(texts, attacked)
    wanted = max(min(len(keys) // 4, _MOST_HELD_OUT), _FEWEST_HELD_OUT, int(is_match.sum()))
    return texts[np.lexsort((lateness, is_match))[len(keys) - min(wanted, len(keys) // 2) :]]


def _weights(*sides: LabelledRows) -> list[NDArray[np.float64]]:
    """For each side, the weight of one trace per S-box input. A side's traces weigh 1 together.

    An input with m and n traces on the two sides weighs mn / (m + n) on both, the inverse variance
    of a difference of means. With too few inputs in common, all traces of a side weigh the same.
    """
    counts = [np.bincount(each.keyed_bytes, minlength=INPUT_GROUPS) for each in sides]
    shared = counts[0] * counts[1] / np.maximum(counts[0] + counts[1], 1)
    inputs = min(sides[0].hypotheses.shape[1], INPUT_GROUPS)
    if np.count_nonzero(shared) < _FEWEST_MATCHED_SHARE * inputs:
        return [np.full(INPUT_GROUPS, 1 / each.sum()) for each in counts]
    return [shared / shared.sum() / np.maximum(each, 1) for each in counts]


def _weighted(
    log_probs: LogProbs, traces: LabelledRows, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """`group_totals` with a weight per S-box input. Shaped (S-box inputs, guesses)."""
    means = np.average(log_probs, axis=0, weights=weights[traces.keyed_bytes])
    return group_totals(log_probs, means, traces.hypotheses, traces.keyed_bytes) * weights[:, None]
