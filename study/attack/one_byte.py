"""A saved model against traces whose key is unknown."""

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
from study.sca.aes import BLOCK, Bytes
from study.sca.leakage import CUSTOM_LEAKAGE, AesTarget, Fields, Leakage
from study.sca.metrics.evaluation import output_status
from study.sca.metrics.lead import key_lead
from study.sca.metrics.ranking import guess_scores
from study.sca.metrics.scores import GUESSES
from study.sca.verdict import FALSE_CLAIM_RATE
from study.traces.source import TraceGroup
from study.training.examples import BlockArray, Scaler

LabelFunction = Callable[..., Any] | None

FEWEST_TO_RESCALE = 30

_CLEAR_MARGIN = math.log2(1 / FALSE_CLAIM_RATE)
_ENOUGH_TEXTS = 64
_SHIFTED_BY = 0.5
"""In the profiling traces' deviations, or as the logarithm of a gain."""


class Standing(StrEnum):
    CLEAR = "clear"
    UNCONFIRMED = "unconfirmed"
    """It leads clearly, but the model may only be repeating a key that it was profiled under."""
    CLOSE = "too close"
    """The traces leak, but the runner-up could be right."""
    FEW_TEXTS = "few texts"
    """No lead beyond luck, which so few values of the text byte could hardly show."""
    NOTHING = "no lead"


@dataclass(frozen=True)
class ByteGuess:
    totals: NDArray[np.float64]
    """The calibrated log-likelihood of each value."""
    luck: float
    """An upper bound on the chance that any value of any byte leads so far without leakage."""
    is_trusted: bool
    texts: int
    """Distinct values of the text byte."""
    is_shifted: bool
    """The traces' gain or offset is not that of the profiling traces."""

    @property
    def order(self) -> NDArray[np.int64]:
        return np.argsort(-self.totals, kind="stable")

    @property
    def margin(self) -> float:
        """Bits by which the first value is likelier than the second."""
        first, second = self.totals[self.order[:2]]
        return float((first - second) / math.log(2))

    @property
    def standing(self) -> Standing:
        if self.luck > FALSE_CLAIM_RATE:
            return Standing.FEW_TEXTS if self.texts < _ENOUGH_TEXTS else Standing.NOTHING
        if self.margin < _CLEAR_MARGIN:
            return Standing.CLOSE
        return Standing.CLEAR if self.is_trusted else Standing.UNCONFIRMED


def guess_byte(
    model: SavedModel,
    traces: TraceGroup,
    labels: LabelFunction,
    least_pace: float,
    bytes_tried: int,
) -> ByteGuess:
    """`traces` have every stored sample, and one key.

    The first value is trusted if it gains at least `least_pace` per trace on the mean of all.
    """
    usage = model.description
    hypotheses, text = _hypotheses(model, traces.fields, labels)
    cut = traces.window(*model.window_in(traces.samples), usage["average"])
    inputs = BlockArray(list(cut.blocks()))
    own, texts = Scaler.fit(inputs, len(inputs)), len(np.unique(text))
    is_shifted = usage["second_device"] or _is_shifted(model.scaler, own, len(inputs))
    can_rescale = is_shifted and len(inputs) >= FEWEST_TO_RESCALE
    log_probs = model.predict_cut(inputs, own if can_rescale else model.scaler)
    if output_status(log_probs) is not Status.OK:
        return ByteGuess(np.zeros(GUESSES), 1.0, False, texts, is_shifted)
    scores = guess_scores(log_probs - model.log_prior, hypotheses)
    # A model that showed nothing on the selection sets has no calibration.
    totals = (usage["beta"] or 1.0) * scores.sum(axis=0, dtype=np.float64)
    first_at_zero = hypotheses.take(np.arange(GUESSES) ^ totals.argmax(), axis=1)
    lead = max(key_lead(log_probs, first_at_zero, text), 0.0)
    luck = min(1.0, GUESSES * bytes_tried * math.exp(-(lead**2) / 2))
    pace = (totals.max() - totals.mean()) / len(text)
    # The pace is known to within 1 / lead of itself.
    is_trusted = bool(pace * (1 + 2 / max(lead, 1)) >= least_pace)
    return ByteGuess(totals, luck, is_trusted, texts, is_shifted)


def _hypotheses(model: SavedModel, fields: Fields, function: LabelFunction) -> tuple[Bytes, Bytes]:
    """Each trace's label under each value of the key byte, and the text byte that it meets."""
    leakage, byte, classes = (model.description[key] for key in ("leakage", "byte", "classes"))
    name, position = model.description["text"]
    if name not in fields or not fields[name].any():
        raise InputError(f"the attack needs their {name}. Name its array with --field {name}=NAME.")
    guesses = [np.full(len(fields[name]), guess, np.uint8) for guess in range(GUESSES)]
    if leakage != CUSTOM_LEAKAGE:
        if fields[name].shape[1] != BLOCK:
            raise InputError(
                f"their {name} has {fields[name].shape[1]} bytes, and AES has {BLOCK}."
            )
        columns = [AesTarget(Leakage(leakage), byte).labels(fields, guess) for guess in guesses]
    elif function:
        columns = [np.asarray(function(fields, byte, guess)) for guess in guesses]
    else:
        raise InputError("the run has labels of your own. Name their function with --labels.")
    hypotheses = np.stack(columns, axis=1)
    if hypotheses.min() < 0 or hypotheses.max() >= classes:
        raise InputError(f"--labels gives labels outside the model's {classes} classes.")
    return hypotheses.astype(np.uint8), fields[name][:, position]


def _is_shifted(saved: Scaler, own: Scaler, count: int) -> bool:
    varies = (saved.scale > 0) & (own.scale > 0)
    if not varies.any():
        return False
    offsets = ((own.mean - saved.mean) * saved.scale)[varies]
    gains = np.log(own.scale[varies] / saved.scale[varies])
    beyond_chance = max(_SHIFTED_BY, 2.5 / math.sqrt(count))
    return bool(max(np.median(abs(offsets)), np.median(abs(gains))) > beyond_chance)
