"""The keys of a space file, and the values that each takes."""

import math
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
)

from study.sca.networks.architecture import (
    Activation,
    Initializer,
    InputScaling,
    NormPlace,
    Padding,
    Pooling,
)
from study.sca.planning.space import HALF_KERNEL, LAYER_KEYS, MOST_CONV_LAYERS, POOL_SIZE
from study.space_files import lower_case
from study.training.optimizers import Optimizer
from study.training.schedules import Schedule

MOST_VALUES = 10_000

_Value = TypeVar("_Value")


def _as_list(written: Any) -> Any:
    """A single value, a list, or { from, to, step } with both ends included."""
    if not isinstance(written, dict):
        return written if isinstance(written, list) else [written]
    bounds = {"step": 1, **written}
    if set(bounds) != {"from", "to", "step"} or any(type(v) is not int for v in bounds.values()):
        raise ValueError("a range is { from = 1, to = 8 } with an optional step, in whole numbers")
    if bounds["step"] < 1 or bounds["to"] < bounds["from"]:
        raise ValueError("a range needs from <= to, and a step of 1 or more")
    if (bounds["to"] - bounds["from"]) // bounds["step"] >= MOST_VALUES:
        raise ValueError(f"a range holds at most {MOST_VALUES:,} values; give it a larger step")
    return list(range(bounds["from"], bounds["to"] + 1, bounds["step"]))


Values = Annotated[
    list[_Value],
    Field(min_length=1, max_length=MOST_VALUES),
    BeforeValidator(_as_list),
    # The order in which a file lists its values must not change what is drawn.
    AfterValidator(lambda values: sorted(set(values))),
]


Names = Values[Annotated[_Value, BeforeValidator(lower_case)]]


def custom_values(written: Any) -> list[Any]:
    """The values of a custom network's hyperparameter, which must fit in one table column."""
    values = _as_list(written)
    kinds = {type(value) for value in values}
    if kinds == {int, float}:
        values = [float(value) for value in values]
    elif kinds not in ({int}, {float}, {str}, {bool}):
        raise ValueError("give one or more values: all numbers, all strings or all booleans")
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise ValueError("numbers must be finite")
    return sorted(set(values))


def _count(most: int, least: int = 1) -> Any:
    return Field(strict=True, ge=least, le=most)


def _or_word(word: str) -> WrapValidator:
    """In place of the numbers, and never among them: a table's column cannot hold both."""

    def validate(written: Any, as_numbers: ValidatorFunctionWrapHandler) -> Any:
        values = _as_list(written)
        if list(map(lower_case, values)) == [word]:
            return [word]
        if any(isinstance(each, str) for each in values):
            raise ValueError(f'give whole numbers, or "{word}" alone')
        return as_numbers(written)

    return WrapValidator(validate)


_Widths = Values[Annotated[int, _count(10_000)]]
_OPTIONAL: Any = None
"""The default of a key that a space may leave out. Its models then lack that hyperparameter."""


class TrainingRanges(BaseModel):
    model_config = ConfigDict(extra="forbid")

    optimizer: Names[Optimizer]
    learning_rate: Values[Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]]
    batch_size: Values[Annotated[int, Field(strict=True, ge=2, le=1_000_000)]]
    lr_schedule: Names[Schedule] = _OPTIONAL
    weight_decay: Values[Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]] = (
        _OPTIONAL
    )
    input_scaling: Names[InputScaling] = _OPTIONAL


class MlpRanges(TrainingRanges):
    dense_layers: Values[Annotated[int, _count(64, least=0)]]
    neurons: Values[Annotated[int, _count(20_000)]]
    activation: Names[Activation]
    initializer: Names[Initializer]
    batch_norm: Values[Annotated[bool, Field(strict=True)]]
    input_pool: _Widths = _OPTIONAL
    output_initializer: Names[Initializer] = _OPTIONAL


class XorRanges(MlpRanges):
    share_features: Values[Annotated[int, _count(256)]]


class _AllLayersRanges(MlpRanges):
    conv_layers: Values[Annotated[int, _count(MOST_CONV_LAYERS, least=0)]]
    filters: Values[Annotated[int, _count(1024)]]
    conv_stride: Annotated[_Widths, _or_word(HALF_KERNEL), PlainSerializer(list)]
    padding: Names[Padding]
    kernel: _Widths
    pool_type: Names[Pooling]
    pool_size: _Widths
    pool_stride: Annotated[_Widths, _or_word(POOL_SIZE), PlainSerializer(list)]
    pool_padding: Names[Padding] = _OPTIONAL
    conv_batch_norm: Names[NormPlace] = _OPTIONAL
    conv_initializer: Names[Initializer] = _OPTIONAL


_ONE_LAYER: dict[str, Any] = {
    key: (_AllLayersRanges.__annotations__[name], _OPTIONAL)
    for key, (name, _) in LAYER_KEYS.items()
}
CnnRanges = create_model("CnnRanges", __base__=_AllLayersRanges, **_ONE_LAYER)


class OwnEpochs(BaseModel):
    epochs: Annotated[int, _count(1_000_000)] | None = None
