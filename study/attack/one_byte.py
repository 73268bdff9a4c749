"""What may be said of one byte of an unknown key, and a saved model's guess at it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.attack.saved import SavedModel
from study.errors import InputError
from study.records.rows import Status
from study.sca.aes import BLOCK
from study.sca.custom_target import CustomTarget
from study.sca.leakage import CUSTOM_LEAKAGE, AesTarget, Fields, Leakage, Target
from study.sca.metrics.evaluation import output_status
from study.sca.metrics.lead import key_lead
from study.sca.metrics.ranking import guess_scores
from study.sca.verdict import FALSE_CLAIM_RATE, Claim, Finding, claim
from study.traces.source import TraceGroup
from study.training.examples import Scaler

LabelFunction = Callable[..., Any] | None

FEWEST_TO_RESCALE = 30

_CLEAR_MARGIN = math.log2(1 / FALSE_CLAIM_RATE)
_ENOUGH_TEXTS = 64
"""Or three quarters of all, for a smaller part of a key."""
_SHIFTED_BY = 0.5
"""In the profiling traces' deviations, or as the logarithm of a gain."""


class GuessStatus(StrEnum):
    CLEAR = "clear"
    UNCONFIRMED = "unconfirmed"
    """It leads clearly, but may be a key that the model was profiled under, or another byte's."""
    CLOSE = "too close"
    """The traces leak, but the runner-up could be right."""
    FEW_TEXTS = "few texts"
    """No lead beyond luck, which so few values of the text byte could hardly show."""
    NOTHING = "no lead"


@dataclass(frozen=True)
class ByteGuess:
    totals: NDArray[np.float64]
    """The calibrated log-likelihood of each value of the key byte, shaped (guesses,)."""
    lead: float
    """The likeliest value's, as `claim` takes it."""
    chances: int
    """How many tries luck had at such a lead: every value of every attacked byte."""
    is_trusted: bool
    """Leakage of the text alone cannot explain the lead."""
    texts: int
    """Distinct values of the text byte."""
    is_shifted: bool = False
    """The traces' gain or offset is not that of the profiling traces."""
    rival_lead: float = 0.0
    """The second value's, if it comes near the first's. A device may leak a neighbouring value."""
    model: str = ""
    """The saved model's file name, or `cpa`."""
    method: str = ""
    """How the guess was made, in words."""
    sample: int | None = None
    """Where a correlation found the first value, in the stored trace."""

    @property
    def order(self) -> NDArray[np.int64]:
        """The values, the likeliest first."""
        return np.argsort(-self.totals, kind="stable")

    @property
    def margin(self) -> float:
        """Bits by which the first value is likelier than the second."""
        first, second = self.totals[self.order[:2]]
        return float((first - second) / math.log(2))

    @property
    def claim(self) -> Claim:
        """As in a study. The first value has no rival if it is 100 times likelier than the next."""
        is_alone = claim(self.rival_lead, self.chances, True).finding is Finding.NO_EVIDENCE
        is_clear = is_alone and self.margin >= _CLEAR_MARGIN
        return claim(self.lead, self.chances, is_clear, control_luck=0 if self.is_trusted else 1)

    @property
    def has_lead(self) -> bool:
        return self.claim.finding is not Finding.NO_EVIDENCE

    @property
    def status(self) -> GuessStatus:
        if not self.has_lead:
            are_few = self.texts < min(_ENOUGH_TEXTS, 0.75 * len(self.totals))
            return GuessStatus.FEW_TEXTS if are_few else GuessStatus.NOTHING
        if self.claim.finding is Finding.LEAKS:
            return GuessStatus.CLOSE
        return GuessStatus.UNCONFIRMED if self.claim.unconfirmed else GuessStatus.CLEAR


def guess_byte(
    model: SavedModel, target: Target, traces: TraceGroup, min_rate: float, bytes_tried: int
) -> ByteGuess:
    """Scores all values of one key byte. `traces` have every stored sample, and one key.

    A value's total is β × its summed log-likelihood, and the lead z is `key_lead` with the first
    value in the key's place. That value's rate is (its total − the mean total) / traces. It is
    trusted if rate × (1 + 2 / max(z, 1)) ≥ `min_rate`, which allows two standard errors.
    """
    description, guesses = model.description, target.guesses
    text, inputs = target.text_bytes(traces.fields), model.inputs(traces)
    hypotheses = target.hypotheses_around(traces.fields, target.shifted(np.zeros_like(text), 0))
    own, texts = Scaler.fit(inputs, len(inputs)), len(np.unique(text))
    is_shifted = description["second_device"] or _is_shifted(model.scaler, own, len(inputs))
    can_rescale = is_shifted and len(inputs) >= FEWEST_TO_RESCALE
    log_probs = model.predict_scaled(inputs, own if can_rescale else model.scaler)
    if output_status(log_probs) is not Status.OK:
        return ByteGuess(np.zeros(guesses), 0.0, guesses, False, texts, is_shifted)
    scores = guess_scores(log_probs - model.log_prior, hypotheses)
    # A model that showed nothing on the selection sets has no calibration.
    totals = (description["beta"] or 1.0) * scores.sum(axis=0, dtype=np.float64)
    first_at_zero = np.roll(hypotheses, -totals.argmax(), axis=1)
    lead = max(key_lead(log_probs, first_at_zero, text), 0.0)
    rate = (totals.max() - totals.mean()) / len(text)
    # The rate is known to within 1 / lead of itself.
    is_trusted = bool(rate * (1 + 2 / max(lead, 1)) >= min_rate)
    return ByteGuess(totals, lead, guesses * bytes_tried, is_trusted, texts, is_shifted)


def model_target(model: SavedModel, fields: Fields, function: LabelFunction) -> Target:
    """The labels that the model was trained on. `fields` must have their text."""
    leakage, byte, text = (model.description[key] for key in ("leakage", "byte", "text"))
    if leakage == CUSTOM_LEAKAGE:
        if not function:
            raise InputError("the run has labels of your own. Name their function with --labels.")
        return CustomTarget(function, byte, model.description["classes"], text)
    if fields[name := text[0]].shape[1] != BLOCK:
        raise InputError(f"their {name} has {fields[name].shape[1]} bytes, and AES has {BLOCK}.")
    return AesTarget(Leakage(leakage), byte)


def _is_shifted(saved: Scaler, own: Scaler, count: int) -> bool:
    """Whether `count` new traces differ in offset or gain from the profiling traces.

    They do if the median over the samples of |difference of means| / the profiling σ, or of
    |log(ratio of the σs)|, exceeds both 0.5 and 2.5 / √count.
    """
    varies = (saved.scale > 0) & (own.scale > 0)
    if not varies.any():
        return False
    offsets = ((own.mean - saved.mean) * saved.scale)[varies]
    gains = np.log(own.scale[varies] / saved.scale[varies])
    beyond_chance = max(_SHIFTED_BY, 2.5 / math.sqrt(count))
    return bool(max(np.median(abs(offsets)), np.median(abs(gains))) > beyond_chance)
