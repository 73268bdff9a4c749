"""Tests every intermediate value of every key byte for first-order leakage, in one pass."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.sca.aes import BLOCK, Bytes
from study.sca.intake.inputs import Numbers, are_few, input_numbers, is_first, is_fixed, is_recorded
from study.sca.intake.leaks import FALSE_ALARM_RATE, MASK, MASKED, Form, SnrTest, Survey
from study.sca.intake.metadata import has_aes_fields
from study.sca.intake.repeats import Labelling, measure
from study.sca.intake.snr import Model
from study.sca.leakage import BITS, AesTarget, Fields, Leakage, Target
from study.traces.source import TraceGroup

_VALUES = np.arange(256, dtype=np.uint8)


class _Name(NamedTuple):
    """What one model tests."""

    leakage: str
    byte: int | None
    mask: int | None
    form: Form
    may_be_text: bool = False


class _Tests:
    """The labellings to sum, and the names of their models. Targets share one where they can."""

    def __init__(self, fields: Fields) -> None:
        self.fields, self.inputs = fields, input_numbers([fields])
        self.labellings: dict[Hashable, Labelling] = {}
        self.names: dict[Hashable, list[_Name]] = {}
        self._first = is_first(self.inputs)

    def add_aes(self, key_bytes: Sequence[int]) -> None:
        secret_of = cache(lambda secret: secret.of(self.fields["key"]))
        is_few = cache(lambda secret, byte: are_few(secret_of(secret)[self._first, byte]))
        for leakage in aes_targets(self.fields):
            value = leakage.intermediate
            texts = self.fields[value.text]
            for byte in key_bytes:
                keyed = texts[:, byte] ^ secret_of(value.secret)[:, byte]
                table = _table(leakage, byte)
                key = (value.name if table is None else value.secret.name), byte
                if key not in self.labellings:
                    classes = value.compute(keyed, texts, byte) if table is None else keyed
                    self._start(key, classes, keyed, self.inputs)
                beside = None if table is None or value.is_linear else BITS
                few, name = is_few(value.secret, byte), _Name(leakage.value, byte, None, Form.LINE)
                name = name._replace(may_be_text=few and value.is_linear)
                bits = BITS if table is None else BITS[table]
                if leakage.is_weight:
                    weights = bits.sum(axis=1, keepdims=True)
                    self._add(key, name, Model(weights, beside))
                    if not value.is_linear:
                        model = Model(1.0 * (weights == np.arange(9)), beside)
                        self._add(key, name._replace(form=Form.CLASSES), model)
                    continue
                self._add(key, name._replace(form=Form.BITS), Model(bits, beside))
                # A free mean per class covers every function of the byte, so once is enough.
                if all(each.terms is not None for each in self.labellings[key].models):
                    self._add(key, name._replace(form=Form.CLASSES, may_be_text=few), Model())

    def add_own(self, target: Target) -> None:
        """Labels of any kind. Where they follow from the S-box's input, echoes can be told."""
        labels, keyed = target.true_labels(self.fields), target.keyed_bytes(self.fields)
        few = are_few(target.key_bytes(self.fields)[self._first], target.guesses)
        table = np.zeros_like(_VALUES)
        table[keyed] = labels
        is_table = bool((table[keyed] == labels).all())
        key, table = (target.leakage, target.byte), table if is_table else _VALUES
        self._start(key, keyed if is_table else labels, keyed, self.inputs)
        name = _Name(target.leakage, target.byte, None, Form.LINE, few and not is_table)
        beside = BITS if few and is_table else None
        self._add(key, name, Model(table[:, None] * 1.0, beside))
        if target.classes > 2:
            self._add(key, name._replace(form=Form.BITS), Model(BITS[table], beside))
        self._add(key, name._replace(form=Form.CLASSES, may_be_text=few), Model())

    def add_shares(self, key_bytes: Sequence[int]) -> None:
        masks, inputs = self.fields["masks"], input_numbers([self.fields], ("key", "masks"))

        def add(name: _Name, share: Bytes) -> None:
            self._start(name, np.bitwise_count(share), share, inputs)
            self._add(name, name, Model())

        for column in range(masks.shape[1]):
            add(_Name(MASK, None, column, Form.CLASSES), masks[:, column])
        for byte in key_bytes:
            outputs = AesTarget(Leakage.ID, byte).true_labels(self.fields)
            # ASCAD's files start at byte 0 or at byte 2, and end with a mask for all S-box outputs.
            for column in sorted({byte, byte - 2, masks.shape[1] - 1} & set(range(masks.shape[1]))):
                if np.ptp(masks[:, column]):
                    add(_Name(MASKED, byte, column, Form.CLASSES), outputs ^ masks[:, column])

    def _start(self, key: Hashable, labels: Bytes, values: Bytes, inputs: Numbers) -> None:
        self.labellings[key], self.names[key] = Labelling(labels, values, inputs), []

    def _add(self, key: Hashable, name: _Name, model: Model) -> None:
        self.labellings[key].models.append(model)
        self.names[key].append(name)


def aes_targets(fields: Fields) -> list[Leakage]:
    """Those for which the traces have a key and the text."""
    return [
        leakage
        for leakage in Leakage
        if has_aes_fields(fields, target := AesTarget(leakage, 0))
        and is_recorded(fields, target.text_field)
    ]


def survey(
    group: TraceGroup,
    on_progress: Callable[[float], None] = lambda _: None,
    key_bytes: Sequence[int] = range(BLOCK),
    own: Sequence[Target] = (),
    with_shares: bool = True,
) -> Survey:
    """Tests all `aes_targets`, the user's `own` and, with stored masks, both shares."""
    fields, tests = group.fields, _Tests(group.fields)
    tests.add_aes(key_bytes)
    for target in own:
        tests.add_own(target)
    if with_shares and key_bytes and "masks" in fields and Leakage.ID in aes_targets(fields):
        tests.add_shares(key_bytes)
    is_one_key = "key" in fields and bool((fields["key"] == fields["key"][0]).all())
    if not (names := [name for each in tests.names.values() for name in each]):
        return Survey([], is_one_key)
    chance = FALSE_ALARM_RATE / (len(names) * group.samples)
    measured = measure(group, list(tests.labellings.values()), chance, on_progress)
    results = zip(names, (result for each in measured for result in each), strict=True)
    return Survey(
        [
            SnrTest(*name[:4], snr, snr.threshold(chance), follows_time, name.may_be_text)
            for name, (snr, follows_time) in results
        ],
        is_one_key,
    )


def independent_traces(group: TraceGroup, identities: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Per trace, whether to survey it. Copies, or one fixed text, would pass the test alone."""
    return is_first(identities.view(np.int64)) & ~is_fixed(input_numbers([group.fields]))


@cache
def _table(leakage: Leakage, byte: int) -> Bytes | None:
    """The intermediate value for each text byte XOR key byte. None if it reads the text too."""
    texts = np.zeros((256, BLOCK), np.uint8)
    table, other = (leakage.intermediate.compute(_VALUES, each, byte) for each in (texts, ~texts))
    return table if (table == other).all() else None
