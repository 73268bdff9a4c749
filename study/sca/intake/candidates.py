"""What may leak: each value of each key byte, and each share, with the models to test it by."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from study.sca.aes import BLOCK, Bytes
from study.sca.intake.inputs import Numbers, are_few, input_numbers, is_first, is_recorded
from study.sca.intake.leaks import MASK, MASKED, Form, SnrTest
from study.sca.intake.metadata import has_aes_fields
from study.sca.intake.repeats import Labelling, measure
from study.sca.intake.snr import Model
from study.sca.leakage import BITS, AesTarget, Fields, Leakage, Target
from study.traces.source import TraceGroup

_VALUES = np.arange(256, dtype=np.uint8)
_BY_WEIGHT = 1.0 * (np.bitwise_count(_VALUES)[:, None] == np.arange(9))


class Tested(NamedTuple):
    """What one model tests."""

    leakage: str
    byte: int | None
    mask: int | None
    form: Form
    may_be_text: bool = False
    hidden: str | None = None


class Candidates:
    """The labellings to sum, and the names of their models. Targets share one where they can."""

    def __init__(self, fields: Fields) -> None:
        self.fields, self.inputs = fields, input_numbers([fields])
        self.labellings: dict[Hashable, Labelling] = {}
        self.names: dict[Hashable, list[Tested]] = {}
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
                few, name = is_few(value.secret, byte), Tested(leakage.value, byte, None, Form.LINE)
                name = name._replace(may_be_text=few and value.is_linear)
                bits = BITS if table is None else BITS[table]
                if leakage.is_weight:
                    weights = bits.sum(axis=1, keepdims=True)
                    self._add(key, name, Model(weights, beside))
                    if not value.is_linear:
                        model = Model(_BY_WEIGHT if table is None else _BY_WEIGHT[table], beside)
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
        name = Tested(target.leakage, target.byte, None, Form.LINE, few and not is_table)
        beside = BITS if few and is_table else None
        self._add(key, name, Model(table[:, None] * 1.0, beside))
        if target.classes > 2:
            self._add(key, name._replace(form=Form.BITS), Model(BITS[table], beside))
        self._add(key, name._replace(form=Form.CLASSES, may_be_text=few), Model())

    def add_mask(self, column: int) -> None:
        self._add_share(Tested(MASK, None, column, Form.CLASSES), self.fields["masks"][:, column])

    def add_masked(
        self, hidden: str, byte: int, values: Bytes, column: int, classes: int = 256
    ) -> None:
        """`values` under a column of the stored masks. `hidden` names them.

        Values of fewer `classes` take the lowest bits of the masks.
        """
        if np.ptp(masks := self.fields["masks"][:, column] & np.uint8(classes - 1)):
            self._add_share(
                Tested(MASKED, byte, column, Form.CLASSES, hidden=hidden), values ^ masks
            )

    def keep(self, is_wanted: Callable[[Tested], bool]) -> None:
        for key, labelling in list(self.labellings.items()):
            places = [place for place, name in enumerate(self.names[key]) if is_wanted(name)]
            self.names[key] = [self.names[key][place] for place in places]
            labelling.models[:] = [labelling.models[place] for place in places]
            if not places:
                del self.labellings[key], self.names[key]

    def __len__(self) -> int:
        return sum(map(len, self.names.values()))

    def measured(
        self,
        group: TraceGroup,
        chance: float,
        on_progress: Callable[[float], None] = lambda _: None,
        only: Hashable = None,
    ) -> list[SnrTest]:
        """Each sample faces this `chance` of a false alarm. `only` is one of `labellings`."""
        keys = list(self.labellings) if only is None else [only]
        measured = measure(group, [self.labellings[key] for key in keys], chance, on_progress)
        return [
            SnrTest(*name[:4], snr, snr.threshold(chance), follows_time, *name[4:])
            for key, results in zip(keys, measured, strict=True)
            for name, (snr, follows_time) in zip(self.names[key], results, strict=True)
        ]

    @cached_property
    def _masked_inputs(self) -> Numbers:
        return input_numbers([self.fields], ("key", "masks"))

    def _add_share(self, name: Tested, share: Bytes) -> None:
        self._start(name, share, share, self._masked_inputs)
        self._add(name, name, Model(_BY_WEIGHT))
        self._add(name, name._replace(form=Form.BITS), Model(BITS))

    def _start(self, key: Hashable, labels: Bytes, values: Bytes, inputs: Numbers) -> None:
        self.labellings[key], self.names[key] = Labelling(labels, values, inputs), []

    def _add(self, key: Hashable, name: Tested, model: Model) -> None:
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


@cache
def _table(leakage: Leakage, byte: int) -> Bytes | None:
    """The intermediate value for each text byte XOR key byte. None if it reads the text too."""
    texts = np.zeros((256, BLOCK), np.uint8)
    table, other = (leakage.intermediate.compute(_VALUES, each, byte) for each in (texts, ~texts))
    return table if (table == other).all() else None
