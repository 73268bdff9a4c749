"""A run's best models against new traces: each byte, then the key and its proof."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from study.analysis.whole_key import strongest_saved
from study.attack.one_byte import ByteGuess, GuessStatus, LabelFunction, guess_byte
from study.attack.saved import SavedModel, run_verdicts
from study.errors import InputError, reading
from study.records.rows import StoredModel
from study.sca.aes import BLOCK, Bytes, encrypt
from study.sca.intake.cleaning import cleaned
from study.sca.intake.inputs import TEXTS, is_recorded
from study.sca.intake.loading import open_data
from study.sca.intake.notes import Topic
from study.sca.leakage import secret_of
from study.sca.metrics.key_rank import likeliest_keys
from study.sca.networks.blueprints import CustomNetwork
from study.sca.records import SideChannelRun
from study.sca.rows import Control, Row
from study.sca.verdict import Verdict
from study.traces.options import ReadOptions
from study.traces.source import TraceGroup, TraceSource

SEARCHED_KEYS = 1 << 16

_PAIRS = 3
"""How many pairs of plaintext and ciphertext are tried, in case one was recorded wrongly."""

Pairs = tuple[Bytes, Bytes]
"""Plaintexts and their ciphertexts."""


class Proof(StrEnum):
    VERIFIED = "verified"
    REFUTED = "refuted"
    UNVERIFIED = "unverified"
    """There was no pair of texts to try it on."""


@dataclass(frozen=True)
class Recovery:
    """What was found of one secret: the key, or the last round key."""

    secret: str
    guesses: Mapping[int, ByteGuess]
    attacks: Mapping[int, Row]
    """Per byte, the row of the model that made the guess."""
    proof: Proof = Proof.UNVERIFIED
    value: bytes | None = None
    """The secret, if it is verified, or if nothing refutes it and every byte leads clearly."""
    key: bytes | None = None
    """The AES master key that follows from `value`."""
    place: int | None = None
    """The rank of a verified key among the candidates, from 1."""


def open_unknown(data: Path, options: ReadOptions) -> tuple[TraceGroup, list[str]]:
    """A file's attack traces, or else all of them, without any key; and notes on them."""
    source = open_data(data, options).source
    group = source.groups[-1]
    keys = group.fields.get("key", np.zeros((0, 1), np.uint8))
    if len(np.unique(keys[keys.any(axis=1)], axis=0)) > 1:
        raise InputError(f"{source.name} stores several keys. An attack needs traces of one.")
    fields = {name: values for name, values in group.fields.items() if name != "key"}
    with reading(source.name):
        content = cleaned(TraceSource(source.name, replace(group, fields=fields)))
    left_out = [note.text for note in content.notes if note.topic is Topic.LEFT_OUT]
    simulated = ["They are simulated."] if group.is_simulated else []
    return content.source.profiling, [*simulated, *left_out]


def recover(
    run: SideChannelRun,
    traces: TraceGroup,
    pairs: Pairs | None = None,
    network: CustomNetwork = None,
    labels: LabelFunction = None,
    is_aligned: bool = False,
) -> list[Recovery]:
    """Guesses each byte with the run's strongest saved model, and puts each secret together.

    `pairs` verify a key, and default to the traces' own texts. `is_aligned` says that traces of
    another length start where the study's did.
    """
    saved = [(each, pair) for each in run_verdicts(run) if (pair := strongest_saved(run, each))]
    if not saved:
        raise InputError(
            f"{run.folder} has no saved model. Its study has not begun, or models/ is damaged:"
            " repeat the study's command."
        )
    guesses: dict[str, dict[int, ByteGuess]] = defaultdict(dict)
    attacks: dict[str, dict[int, Row]] = defaultdict(dict)
    for verdict, (row, stored) in saved:
        model = SavedModel.of(stored, network)
        with reading("The new traces"):
            if not is_aligned:
                model.check_length(traces.samples)
            guess = guess_byte(model, traces, labels, _min_rate(verdict, row, stored), len(saved))
        guesses[verdict.secret][row["byte"]], attacks[verdict.secret][row["byte"]] = guess, row
    pairs = pairs or _stored_pairs(traces)
    return [_assemble(Recovery(name, guesses[name], attacks[name]), pairs) for name in guesses]


def _min_rate(verdict: Verdict, row: Row, model: StoredModel) -> float:
    """The rate of `guess_byte` below which the text alone could have put a value first.

    A model that passed its control owes at most half of the key's rate in the study to the text.
    One that needed no control owes it nothing, and one that is not trusted may owe it everything.
    """
    if not any(row is each for each in verdict.trusted):
        return math.inf
    if Control.of(row) is Control.NO:
        return 0.0
    return float(-model.arrays["totals.scores"][-1].mean() / model.arrays["totals.traces"][-1] / 2)


def _stored_pairs(traces: TraceGroup) -> Pairs | None:
    fields = traces.fields
    if not all(is_recorded(fields, name) and fields[name].shape[1] == BLOCK for name in TEXTS):
        return None
    rows = np.unique(np.linspace(0, traces.count - 1, _PAIRS).astype(int))
    return fields["plaintext"][rows], fields["ciphertext"][rows]


def _assemble(recovery: Recovery, pairs: Pairs | None) -> Recovery:
    """Adds the whole key, if all 16 bytes have a guess.

    With `pairs`, the likeliest keys are enumerated until one encrypts correctly. Without, the
    first is given only if every byte is clear.
    """
    if len(recovery.guesses) < BLOCK:
        return recovery
    guesses = [recovery.guesses[byte] for byte in range(BLOCK)]
    to_master = secret_of(recovery.attacks[0]["leakage"]).to_master
    totals = np.stack([guess.totals for guess in guesses])
    if not pairs or not to_master:
        if any(guess.status is not GuessStatus.CLEAR for guess in guesses):
            return recovery
        best = likeliest_keys(totals, 1)
        key = to_master(best).tobytes() if to_master else None
        return replace(recovery, value=best.tobytes(), key=key)
    values = likeliest_keys(totals, SEARCHED_KEYS)
    keys = to_master(values)
    for plaintext, ciphertext in zip(*pairs, strict=True):
        if len(found := np.flatnonzero((encrypt(plaintext, keys) == ciphertext).all(axis=1))):
            index = int(found[0])
            value, key = values[index].tobytes(), keys[index].tobytes()
            return replace(recovery, proof=Proof.VERIFIED, value=value, key=key, place=index + 1)
    return replace(recovery, proof=Proof.REFUTED)
