"""Our metrics for the saved outputs of any framework."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from study.errors import InputError, reading
from study.records.rows import Status
from study.sca.intake.loading import open_data
from study.sca.intake.metadata import check_aes_fields, key_notes, labelled_byte
from study.sca.leakage import AesTarget, Leakage
from study.sca.metrics.attack_sets import AttackSets
from study.sca.metrics.evaluation import EvaluationSet, output_status, own_log_prior
from study.sca.metrics.information import LogProbs
from study.traces.options import ReadOptions
from study.traces.source import TraceSource

_SUM_TOLERANCE = 0.04
"""Probabilities that were rounded still add up to 1 within this."""
_SUSPICIOUS_GE = 250
_LOWEST_LOG = np.log(1e-36)
"""A probability of 0 is one that underflowed. It must not rule a guess out for good."""


@dataclass(frozen=True)
class ScoredPredictions:
    figures: dict[str, Any]
    """Named as the trial dataframe's columns."""
    notes: list[str]


def score_predictions(
    predictions: Path,
    data: Path,
    options: ReadOptions,
    leakage: Leakage | None,
    byte: int | None,
    attack_sets: int | None,
    attack_traces: int | None,
    seed: int,
) -> ScoredPredictions:
    """GE, SR, TN and the other attack columns, for a .npy file shaped (traces, classes).

    Its rows follow the attack traces of `data` or, if that has no such group, all of its traces.
    The likelihood's prior is the model's mean output, unless the labels are few or uneven.
    """
    with reading(str(predictions)):
        outputs = _read_outputs(predictions)
    source = open_data(data, options, as_aes=True).source
    group = source.groups[-1]
    attacked = TraceSource(source.name, group, inventory=source.inventory)
    if not leakage and outputs.shape[1] != 256:
        raise InputError(f"Give --leakage hw or hd: {outputs.shape[1]} classes do not say which.")
    leakage = leakage or Leakage.ID
    with reading(source.name):
        check_aes_fields(attacked, AesTarget(leakage, 0))
        byte = labelled_byte(group) if byte is None else byte
    target = AesTarget(leakage, leakage.default_byte if byte is None else byte)
    if outputs.shape != (group.count, target.classes):
        raise InputError(
            f"{predictions} is shaped {outputs.shape}. It needs a row for each of the"
            f" {group.count:,} {'attack ' if source.attack else ''}traces of {source.name}, in"
            f" their order, and a column for each of the {target.classes} {leakage} classes."
        )
    with reading(str(predictions)):
        log_probs, form = _as_log_probs(outputs)
    sets = AttackSets.fit(group.count, attack_sets, attack_traces)
    fields, log_probs = group.part(0, sets.total).fields, log_probs[: sets.total]
    attack = EvaluationSet(sets, target.hypotheses(fields), target.keyed_bytes(fields), seed)
    log_prior = attack.exact_prior(target.classes)
    if output_status(log_probs) is Status.OK and attack.has_even_labels(target.classes):
        log_prior = own_log_prior(
            log_probs, attack.information(log_probs[sets.selection_rows]).beta
        )
    figures = {
        "leakage": leakage.value,
        "byte": target.byte,
        "predictions": form,
        "status": output_status(log_probs).value,
        "attack_sets": sets.sets,
        "set_size": sets.set_size,
        "attack_traces": sets.attack_traces,
        "accuracy": float((log_probs.argmax(axis=1) == attack.labels).mean()),
        **attack.evaluate(log_probs, log_prior).columns,
    }
    notes = [note.text for note in key_notes(attacked)]
    if figures["ge"] > _SUSPICIOUS_GE:
        notes.append("The key ranks last, which takes information too. Check the outputs' sign.")
    return ScoredPredictions(figures, notes)


def _read_outputs(path: Path) -> NDArray[np.float64]:
    if path.suffix.lower() != ".npy" or not path.is_file():
        raise InputError("it is no .npy file. Save the outputs with numpy.save(path, outputs).")
    values = np.load(path, allow_pickle=False)
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.size:
        raise InputError(
            f"it holds {values.dtype} shaped {values.shape}, and not numbers with a row per trace"
            " and a column per class."
        )
    return np.asarray(values, np.float64)


def _as_log_probs(values: NDArray[np.float64]) -> tuple[LogProbs, str]:
    """Outputs of any usual form as log-probabilities, and the name of the form that they had.

    Values that are never negative are "negative log-probabilities" if exp(−values) adds up to 1 in
    each row, and "probabilities" if all rows have one sum. Any others between 0 and 1 are refused,
    and the rest are "logits".

    >>> log_probs, form = _as_log_probs(np.array([[25.0, 75.0]]))
    >>> form, round(float(np.exp(log_probs[0, 0])), 2)
    ('probabilities', 0.25)
    """
    form, is_positive = "logits", values.min() >= 0
    if is_positive and np.allclose(np.exp(-values).sum(axis=1), 1, atol=_SUM_TOLERANCE):
        values, form, is_positive = -values, "negative log-probabilities", False
    if not (is_sound := np.isfinite(values.max(axis=1))).all():
        raise InputError(f"row {is_sound.argmin()} (counting from 0) holds NaN or infinity.")
    sums = values.sum(axis=1)
    # Percentages and probabilities in 255ths have a constant sum too.
    if is_positive and sums.min() > 0 and np.allclose(sums, np.median(sums), rtol=_SUM_TOLERANCE):
        with np.errstate(divide="ignore"):
            values, form = np.log(values), "probabilities"
    elif is_positive and values.max() <= 1:
        worst = abs(sums - 1).argmax()
        raise InputError(
            f"its values lie between 0 and 1 like probabilities, but row {worst} adds up to"
            f" {sums[worst]:.3g}. Save the softmax's output, or its input."
        )
    log_probs = log_softmax(values, axis=1)
    floor = min(_LOWEST_LOG, log_probs[np.isfinite(log_probs)].min())
    return np.maximum(log_probs, floor).astype(np.float32), form
