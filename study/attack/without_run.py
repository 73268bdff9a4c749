"""Finds an unknown key by correlation alone: no run, no profiling, and no word on what leaks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from study.attack.longer_keys import candidate_keys, next_texts
from study.attack.regression import GuessedLabels
from study.attack.search import Prepared, SecretSearch, Try
from study.attack.unknown_file import Attacked, open_unknown
from study.attack.whole_secret import (
    SEARCHED_KEYS,
    Pair,
    Proof,
    Recovery,
    assembled,
    first_that_fits,
    pairs_to_try,
    verified,
)
from study.errors import InputError
from study.sca.aes import BLOCK
from study.sca.custom_target import CustomTarget, Labeller
from study.sca.intake.inputs import TEXTS, input_numbers, is_fixed, is_recorded
from study.sca.leakage import (
    CUSTOM_KEY,
    AesTarget,
    Fields,
    Leakage,
    Secret,
    Target,
    swap_texts,
)
from study.sca.planning.plugins import load_plugin
from study.traces.options import PreparationOptions
from study.words import counted, listed

_FEWEST_TRACES = 3
_QUICKLY_SEARCHED_KEYS = 256
"""After each try. The full search waits until all tries of one kind of weights are done."""
_LEADING_FOR_NEXT_ROUND = 8


@dataclass(frozen=True, eq=False)
class _Reading:
    """One secret, one way to read the file's texts, and the values that may then leak."""

    secret: Secret
    decrypts: bool
    fields: Fields
    targets: dict[str, Sequence[Target]]
    """By the intermediate value's name, a target per byte."""
    parts: int = BLOCK


def attack_by_correlation(
    data: Path, options: PreparationOptions, pair: Pair | None, labels: str | None
) -> Attacked:
    """Tries each intermediate value until a key is verified, or all of a secret leads clearly.

    `pair` verifies a key where the file lacks a text. `labels` names the user's own function,
    which then replaces the values of AES.
    """
    unknown = open_unknown(data, options)
    traces, notes = unknown.uncut, unknown.notes
    if not any(is_recorded(traces.fields, name) for name in TEXTS):
        raise InputError(
            "The attack needs a plaintext or a ciphertext, and none was found. Name its array with"
            " --field plaintext=NAME."
        )
    if (fixed := is_fixed(input_numbers([traces.fields]))).any():
        traces = traces.only(~fixed)
        notes.append(f"Left out {counted(int(fixed.sum()), 'trace')} with a fixed text.")
    if traces.count < _FEWEST_TRACES:
        raise InputError(f"A correlation needs at least {_FEWEST_TRACES} traces.")
    if labels:
        readings = [_own_reading(load_plugin("--labels", labels).function, traces.fields)]
    else:
        readings = _aes_readings(traces.fields)
    fitted = unknown.cutting.fitted(traces, None, options, judge=None)
    steps = [fitted] if fitted == unknown.cutting else [fitted, unknown.cutting]
    also = ", and also as they are" if len(steps) > 1 else ""
    left_alone = f" ({'; '.join(fitted.tried.left_alone)})" if fitted.tried.left_alone else ""
    notes.append(f"Read as {fitted.describe()}{also}{left_alone}.")
    search = _Search(readings, [Prepared.of(traces, each) for each in steps], pair)
    return Attacked(traces.count, notes, search.run(), search.describe())


class _Search:
    def __init__(
        self, readings: list[_Reading], preparations: list[Prepared], pair: Pair | None
    ) -> None:
        self._readings, self._preparations, self._pair = readings, preparations, pair
        attacked_bytes = sum(len(each) for own in readings for each in own.targets.values())
        self._chances = attacked_bytes * len(preparations) * 2  # equal and free weights
        self._tried: list[tuple[_Reading, Try]] = []

    def run(self) -> list[Recovery]:
        """The secret that settles it, or else all that lead, or else the least hopeless one."""
        searches = {reading: SecretSearch(self._chances) for reading in self._readings}
        for has_free_weights in (False, True):
            for reading, search in searches.items():
                for tried in self._advance(search, reading, has_free_weights):
                    self._tried.append((reading, tried))
                    found = self._recovery(reading, search, _QUICKLY_SEARCHED_KEYS)
                    if found.value:
                        return [self._finished(reading, search)]
            results: list[Recovery] = []
            for reading in sorted(searches, key=lambda each: -searches[each].evidence):
                # The full search takes a second, and is wasted on a secret that shows nothing.
                if results and not any(g.has_lead for g in searches[reading].guesses().values()):
                    continue
                results.append(self._finished(reading, searches[reading]))
                if results[-1].proof is Proof.VERIFIED:
                    return results[-1:]
        leads = [each for each in results if any(g.has_lead for g in each.guesses.values())]
        return leads or results[:1]

    def describe(self) -> str:
        names = listed(dict.fromkeys(f"the {tried.name}" for _, tried in self._tried))
        has_free_weights = any(tried.has_free_weights for _, tried in self._tried)
        weights = "equal and free bit weights" if has_free_weights else "equal bit weights"
        is_swapped = any(reading.decrypts for reading, _ in self._tried)
        texts = ", for a device that encrypts or decrypts" if is_swapped else ""
        samples = counted(self._preparations[0].traces.samples, "sample")
        return f"Tried by correlation at each of {samples}: {names}, with {weights}{texts}."

    def _advance(
        self, search: SecretSearch, reading: _Reading, has_free_weights: bool
    ) -> Iterator[Try]:
        for name, targets in reading.targets.items():
            labels = {each.byte: GuessedLabels.of(each, reading.fields) for each in targets}
            for prepared in self._preparations:
                search.add(tried := Try(name, has_free_weights, prepared), labels)
                yield tried

    def _recovery(self, reading: _Reading, search: SecretSearch, searched: int) -> Recovery:
        found = Recovery(reading.secret, search.guesses(), reading.parts, None, reading.decrypts)
        return assembled(found, pairs_to_try(reading.fields, self._pair), searched)

    def _finished(self, reading: _Reading, search: SecretSearch) -> Recovery:
        found = self._recovery(reading, search, _QUICKLY_SEARCHED_KEYS)
        if found.proof in (Proof.REFUTED, Proof.INCOMPLETE):
            found = self._recovery(reading, search, SEARCHED_KEYS)
        if found.proof is Proof.INCOMPLETE and found.leading >= _LEADING_FOR_NEXT_ROUND:
            return self._with_next_round(reading, found)
        return found

    def _with_next_round(self, reading: _Reading, found: Recovery) -> Recovery:
        """Takes the first values for right, and attacks the next round. Only a proof counts."""
        secret, pairs = reading.secret, pairs_to_try(reading.fields, self._pair)
        round_key = found.totals.argmax(axis=1).astype(np.uint8)
        inner = replace(reading, fields=next_texts(secret, reading.fields, round_key))
        search = SecretSearch(self._chances)
        for has_free_weights in (False, True):
            for _ in self._advance(search, inner, has_free_weights):
                totals = Recovery(secret, search.guesses()).totals
                for keys in candidate_keys(secret, round_key, totals, SEARCHED_KEYS):
                    if (row := first_that_fits(keys, pairs)) is not None:
                        return verified(found, round_key, keys[row], row + 1)
        return found


def _aes_readings(fields: Fields) -> list[_Reading]:
    """Every value that lies behind an S-box, with the texts as they are named and swapped."""
    texts = {name: fields[name] for name in TEXTS if is_recorded(fields, name)}
    if not (blocks := {name: text for name, text in texts.items() if text.shape[1] == BLOCK}):
        raise InputError(
            f"No text has AES's {BLOCK} bytes. To attack another cipher, give --labels."
        )
    values = [each for each in Leakage if not (each.is_weight or each.intermediate.is_linear)]
    secrets = dict.fromkeys(each.intermediate.secret for each in values)
    readings = []
    for decrypts, secret in product((False, True), secrets):
        own = swap_texts(blocks) if decrypts else blocks
        targets: dict[str, Sequence[Target]] = {
            each.intermediate.name: [AesTarget(each, byte) for byte in range(BLOCK)]
            for each in values
            if each.intermediate.secret is secret and each.intermediate.text in own
        }
        readings += [_Reading(secret, decrypts, own, targets)] if targets else []
    return readings


def _own_reading(function: Labeller, fields: Fields) -> _Reading:
    """The user's labels for each part of their key."""

    @wraps(function)
    def keyless(*arguments: Any) -> Any:
        return function(*arguments)

    # Probing asks for the true key byte, and any value serves it.
    vars(keyless)["key_byte"] = lambda fields, _: np.zeros(len(next(iter(fields.values()))), "u1")
    widths = [fields[name].shape[1] for name in TEXTS if name in fields]
    vars(keyless).setdefault("key_parts", min(max(widths), BLOCK))
    first = CustomTarget.probed(keyless, 0, [fields])
    targets = [first, *(first.for_byte(byte, [fields]) for byte in range(1, first.key_parts))]
    return _Reading(CUSTOM_KEY, False, fields, {"value of --labels": targets}, first.key_parts)
