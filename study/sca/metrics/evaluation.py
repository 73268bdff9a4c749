"""From a model's outputs on the attack traces to the attack columns of its row."""

from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.records.rows import Status
from study.sca.aes import Bytes
from study.sca.leakage import shifted
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.information import Information, LogProbs, perceived_information, separation
from study.sca.metrics.lead import key_lead
from study.sca.metrics.ranking import guess_scores, key_rank, run_attacks, traces_needed
from study.sca.metrics.scores import Score, SetResults

INFORMATIVE_VALUES = 20_000 * 256
"""Perceived information is taken from no more outputs than this: it needs several copies."""

_COLLAPSED_BELOW = 1e-4
"""No log-probability varies more than this over the traces. Working models are far above it."""
_SMALLEST_BETA = 0.01
_FEWEST_PER_CLASS = 4
_EVEN_WITHIN = 5
"""Standard deviations of χ²."""
_CURVE_POINTS = 100
_TOTALS_POINTS = 24


def class_log_prior(labels: Bytes, classes: int) -> LogProbs:
    """log((count + 1) / (traces + classes)) per class. The 1 keeps an unseen class finite."""
    counts = np.bincount(labels, minlength=classes) + 1
    return np.asarray(np.log(counts / counts.sum()), np.float32)


def own_log_prior(log_probs: LogProbs, beta: float = 1.0) -> LogProbs:
    """How much a network favours each class whatever the trace: its mean output, once calibrated.

        q(y | trace) ∝ p(y | trace)^β,    prior(y) ∝ (mean over traces of q(y | trace))^(1/β)

    A network that fits well has the class frequencies for a prior. One that has hardly trained has
    not learnt them, and an overconfident one exaggerates them, which the inverse temperature β
    allows for. As β nears 0, the result becomes the mean of log p.

    >>> np.exp(own_log_prior(np.log(np.array([[0.9, 0.1], [0.5, 0.5]], np.float32)))).round(2)
    array([0.7, 0.3], dtype=float32)
    """
    beta = min(max(beta, _SMALLEST_BETA), 1.0)
    calibrated = _normalised(np.float32(beta) * log_probs)
    return _normalised(_log_sum(calibrated.astype(np.float64), axis=0)[0] / beta)


def _normalised(logits: NDArray[np.floating]) -> LogProbs:
    return np.asarray(logits - _log_sum(logits, axis=-1), np.float32)


def _log_sum(logs: NDArray[np.floating], axis: int) -> NDArray[np.floating]:
    peaks = logs.max(axis, keepdims=True)
    return np.asarray(peaks + np.log(np.exp(logs - peaks).sum(axis, keepdims=True)))


def output_status(log_probs: LogProbs) -> Status:
    """Diverged if an output is not finite, and collapsed if none depends on the trace."""
    if not np.isfinite(log_probs).all():
        return Status.DIVERGED
    if np.ptp(log_probs, axis=0).max() < _COLLAPSED_BELOW:
        return Status.COLLAPSED
    return Status.OK


@dataclass(frozen=True)
class Evaluation:
    columns: dict[str, Any]
    """The attack columns of a row."""
    curve: dict[str, list[float]]
    """GE under each score, after the numbers of traces in `traces`."""


@dataclass(frozen=True)
class EvaluationSet:
    """The attack traces' labels under each guess, and the draws that every model faces."""

    sets: AttackSets
    hypotheses: Bytes
    """Shaped (traces, guesses): the label if the true key byte were `shifted` by the column."""
    keyed_bytes: Bytes
    """Each trace's S-box input: its text byte XOR its key byte."""
    seed: int

    @property
    def labels(self) -> Bytes:
        return self.hypotheses[:, 0]

    @property
    def guesses(self) -> int:
        return int(self.hypotheses.shape[1])

    def information(self, log_probs: LogProbs) -> Information:
        """`perceived_information` of outputs on the first attack traces; 0 for unusable outputs.

        The model's own prior, which is its mean output, is first replaced by `exact_prior`.
        """
        log_probs = log_probs[: INFORMATIVE_VALUES // log_probs.shape[1]]
        if output_status(log_probs) is not Status.OK:
            return Information(0.0, 0.0)
        labels, prior = self.labels[: len(log_probs)], self.exact_prior(log_probs.shape[1])
        # Under one key some `hd` labels have a distribution of their own, which is no leakage.
        own_prior = np.log(np.exp(log_probs).mean(axis=0) + np.float32(1e-30))
        return perceived_information(log_probs + (prior - own_prior), labels, prior)

    def separation(self, log_probs: LogProbs) -> float:
        """The `separation` of outputs on the first attack traces."""
        labels = self.labels[: len(log_probs)]
        return separation(log_probs, labels, self.exact_prior(log_probs.shape[1]))

    def exact_prior(self, classes: int) -> LogProbs:
        """The log prior of the labels under all guesses, which is their exact distribution.

        Against the noisy frequencies of the profiling set, a model that has learnt nothing would
        seem to gain.
        """
        rows = min(self.sets.monitored, 1000)
        return class_log_prior(self.hypotheses[:rows].ravel(), classes)

    def has_even_labels(self, classes: int) -> bool:
        """Whether a model's mean output on these traces shows its own prior, and not their labels.

        That takes several traces per class, and labels that a χ² test cannot tell from the prior.
        """
        expected = len(self.labels) * np.exp(self.exact_prior(classes))
        deviation = ((np.bincount(self.labels, minlength=classes) - expected) ** 2 / expected).sum()
        is_even = deviation <= classes + _EVEN_WITHIN * np.sqrt(2 * classes)
        return bool(is_even) and len(self.labels) >= _FEWEST_PER_CLASS * classes

    def under_wrong_key(self, offset: int) -> "EvaluationSet":
        """As if the key were `shifted` by `offset`."""
        columns = shifted(np.arange(self.guesses), offset, self.guesses)
        return replace(self, hypotheses=self.hypotheses.take(columns, axis=1))

    def running_totals(
        self, log_probs: LogProbs, log_prior: LogProbs, beta: float
    ) -> dict[str, NDArray[Any]]:
        """The calibrated scores from which the whole key's rank is estimated.

        `totals.scores` is shaped (points, guesses): β × (a guess's summed log-likelihood − the
        key's), after as many confirmation traces as `totals.traces` gives for that point.
        """
        rows = self.sets.confirmation_rows
        counts = _log_spaced(rows.stop - rows.start, _TOTALS_POINTS)
        pieces = (np.split(each[rows], counts[:-1]) for each in (log_probs, self.hypotheses))
        pairs = zip(*pieces, strict=True)
        scores = (guess_scores(outputs - log_prior, labels) for outputs, labels in pairs)
        parts = beta * np.array([piece.sum(axis=0, dtype=np.float64) for piece in scores])
        totals = (parts - parts[:, :1]).cumsum(axis=0).astype(np.float32)
        return {"totals.traces": counts, "totals.scores": totals}

    def first_set_ge(self, log_probs: LogProbs, log_prior: LogProbs | None) -> float:
        """GE under the likelihood score, from outputs on the first traces of the first set.

        Without `log_prior`, it is the mean of these outputs.
        """
        if output_status(log_probs) is not Status.OK:
            ratios = np.zeros_like(log_probs)
        else:
            ratios = log_probs - (own_log_prior(log_probs) if log_prior is None else log_prior)
        scores = guess_scores(ratios, self.hypotheses[: len(log_probs)])
        shortened = AttackSets(1, len(log_probs), self.sets.attack_traces, self.sets.attacks)
        return float(run_attacks(scores, shortened.draws(self.seed, 0))[0][-1])

    def evaluate(self, log_probs: LogProbs, log_prior: LogProbs) -> Evaluation:
        """Attacks every set under both scores, from outputs on all attack traces.

        The columns are GE, SR and TN, per set and over all sets, and the key's rank and lead on the
        pooled confirmation traces. Outputs that are not finite, or do not depend on the trace, tie
        all guesses: ranked as they are, they would put the key first by luck.
        """
        sets, pooled = self.sets, self.sets.confirmation_rows
        if output_status(log_probs) is not Status.OK:
            log_probs, log_prior = np.zeros_like(log_probs), np.zeros_like(log_prior)
        points = _log_spaced(sets.attack_traces, _CURVE_POINTS)
        columns: dict[str, Any] = {}
        curve = {"traces": points.tolist()}
        for score in Score:
            subtracted = log_prior if score is Score.LIKELIHOOD else np.zeros_like(log_prior)
            metrics, ge_curve = self._attack_each_set(log_probs, subtracted)
            columns |= {score.column(name): value for name, value in metrics.items()}
            curve[score.column("ge")] = ge_curve[points - 1].round(3).tolist()
        lead = key_lead(log_probs[pooled], self.hypotheses[pooled], self.keyed_bytes[pooled])
        columns |= {"pooled_traces": pooled.stop - pooled.start, "lead": lead}
        return Evaluation(columns, curve)

    def _attack_each_set(
        self, log_probs: LogProbs, subtracted: LogProbs
    ) -> tuple[dict[str, Any], NDArray[np.float64]]:
        """The metrics and the mean GE curve under the score `log_probs − subtracted`."""
        curves, success_rates = [], []
        pooled_totals = np.zeros(self.guesses)
        for index, draws in enumerate(_draws(self.sets, self.seed)):
            rows = self.sets.rows(index)
            scores = guess_scores(log_probs[rows] - subtracted, self.hypotheses[rows])
            curve, success_rate = run_attacks(scores, draws)
            curves.append(curve)
            success_rates.append(success_rate)
            if rows.start >= self.sets.confirmation_rows.start:
                pooled_totals += scores.sum(axis=0, dtype=np.float64)
        set_ge = [float(curve[-1]) for curve in curves]
        set_tn = [traces_needed(curve, self.guesses) for curve in curves]
        results = SetResults(set_ge, set_tn, self.sets.attack_traces, self.guesses)
        metrics = {
            "ge": results.ge,
            "sr": fmean(success_rates),
            "tn": results.tn,
            "sets_broken": results.broken,
            "set_ge": results.set_ge,
            "set_sr": success_rates,
            "set_tn": results.set_tn,
            "pooled_rank": key_rank(pooled_totals),
        }
        return metrics, np.mean(curves, axis=0)


@lru_cache(maxsize=1)
def _draws(sets: AttackSets, seed: int) -> list[NDArray[np.int32]]:
    """One copy for all of a study's spaces and bytes: the paper's take 20 MB."""
    return [sets.draws(seed, index) for index in range(sets.sets)]


def _log_spaced(last: int, points: int) -> NDArray[np.int64]:
    return np.unique(np.geomspace(1, last, points).round().astype(np.int64))
