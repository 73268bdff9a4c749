"""What a study attacks: each space's byte, and whatever else the first look found."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from study.errors import InputError
from study.sca.first_look import FirstLook, Leak, MaskedLeak
from study.sca.intake.soundness import check_texts
from study.sca.intake.summary import space_for
from study.sca.leakage import (
    CUSTOM_LEAKAGE,
    AesTarget,
    Fields,
    Leakage,
    Target,
    is_identity,
    is_linear,
    is_power_of_two,
    secret_of,
    target_named,
    value_name,
)
from study.sca.methods.centred_product import CentredProduct
from study.sca.methods.classical import CLASSICAL, Template
from study.sca.methods.cpa import Cpa
from study.sca.methods.method import Method
from study.sca.methods.mixture import Mixture
from study.sca.methods.regression import Regression, SharedFilter
from study.sca.methods.share_templates import ShareTemplates
from study.sca.planning.data import StudyData
from study.sca.planning.experiment import Experiment, LookExperiment
from study.sca.planning.space import Space
from study.sca.rows import look_space

_FEW_TRACES = 400
"""A capture this small hardly carries a first look, so every byte gets the correlation attack."""


def suggested_space(look: FirstLook | None, fields: Fields, has_own_labels: bool) -> str:
    """For a study that names none."""
    if has_own_labels:
        return "mlp_id"
    masked = look.masked[0].leakage if look and look.masked else None
    return space_for(look.best_labels if look else None, masked, fields)


def leakiest_byte(leakage: str, look: FirstLook | None) -> int | None:
    """The byte on which these labels show most; else one of the same key that leaks in some way."""
    if not look:
        return None

    leaks = look.leaks if is_linear(leakage) or leakage == CUSTOM_LEAKAGE else look.sure_leaks
    found: list[Leak | MaskedLeak] = [*leaks, *look.masked]
    same_key = [leak for leak in found if secret_of(leak.leakage) is secret_of(leakage)]
    same_value = [leak for leak in same_key if value_name(leak.leakage) == value_name(leakage)]
    return next((leak.byte for leak in (*same_value, *same_key)), None)


def look_experiments(
    data: StudyData, studied: Sequence[Experiment], own: Sequence[Target]
) -> list[LookExperiment]:
    """The classical attacks on each leak, and the correlation attack on the spaces' targets too."""
    if not (look := data.first_look):
        return []
    whole, made = [[0, look.preprocessing.samples]], {}

    def target_of(leakage: str, byte: int) -> Target | None:
        if leakage != CUSTOM_LEAKAGE:
            return AesTarget(Leakage(leakage), byte)
        return next((each for each in own if each.byte == byte), None)

    def add(
        target: Target | None, methods: Sequence[Method], spans: Sequence[Sequence[int]]
    ) -> None:
        if not target or (target.leakage, target.byte) in made:
            return
        with suppress(InputError):
            check_texts(data.stored, target)
            name = look_space(target.leakage)
            made[target.leakage, target.byte] = _experiment(look, name, target, methods, spans)

    both = data.stored.profiling.followed_by(data.stored.attack).fields
    is_one_key = "key" in both and not np.ptp(both["key"], axis=0).any()
    for leak in look.leaks:
        add(target_of(leak.leakage, leak.byte), list(_profiled(leak, is_one_key)), leak.spans)
    for each in studied:
        add(each.target, CLASSICAL if each.preprocessing != look.preprocessing else (), whole)
    if data.stored.profiling.count + data.stored.attack.count < _FEW_TRACES:
        leading = look.sure_leaks[0].leakage if look.sure_leaks else studied[0].target.leakage
        for byte in range(own[0].key_parts if leading == CUSTOM_LEAKAGE else AesTarget.key_parts):
            add(target_of(leading, byte), (), whole)
    masked = (_masked_experiment(data, look, leak, own) for leak in look.masked)
    return [*_with_one_correlation_per_value(list(made.values())), *filter(None, masked)]


def _masked_experiment(
    data: StudyData, look: FirstLook, leak: MaskedLeak, own: Sequence[Target]
) -> LookExperiment | None:
    target = target_named(leak.leakage, leak.byte, own)
    try:
        check_texts(data.stored, target)
    except InputError:
        return None
    methods: list[Method] = [CentredProduct()]
    methods += [Mixture()] if is_power_of_two(target.classes) else []
    methods += [ShareTemplates()] if leak.masks else []
    name = look_space(target.leakage, is_masked=True)
    return replace(_experiment(look, name, target, methods, leak.spans), masked=leak)


def _profiled(leak: Leak, is_one_key: bool) -> Iterator[Method]:
    """256 free classes add nothing to a text's bits, and under one key nothing confirms them."""
    is_value = is_identity(leak.leakage)
    if not is_value or not (is_linear(leak.leakage) or (is_one_key and not leak.may_be_text)):
        yield Template()
    if is_value:
        yield Regression()
    if leak.has_siblings:
        yield SharedFilter()


def _experiment(
    look: FirstLook,
    name: str,
    target: Target,
    methods: Sequence[Method],
    spans: Sequence[Sequence[int]],
) -> LookExperiment:
    space = Space(name, "", Leakage.ID, {}, {})
    steps = look.preprocessing.narrowed([(start, stop) for start, stop in spans])
    return LookExperiment(
        space,
        target,
        steps,
        steps.samples,
        whole=look.preprocessing,
        spans=spans,
        methods=tuple(methods),
    )


def _with_one_correlation_per_value(experiments: Sequence[LookExperiment]) -> list[LookExperiment]:
    """It goes by the weight, so a value and its weight share it. A linear value allows none."""
    done, joined = set(), []
    for each in experiments:
        leakage, value = each.target.leakage, value_name(each.target.leakage)
        if not is_linear(leakage) and (value, each.target.byte) not in done:
            done.add((value, each.target.byte))
            each = replace(each, methods=(*each.methods, Cpa()))
        joined.append(each)
    return [each for each in joined if each.methods]
