"""The keys of a space file, and the values that each takes."""

import math
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from study.sca.networks.architecture import Activation, Initializer, Padding, Pooling
from study.space_files import lower_case
from study.training.optimizers import Optimizer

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


def _count(most: int) -> Any:
    return Field(strict=True, ge=1, le=most)


class TrainingRanges(BaseModel):
    model_config = ConfigDict(extra="forbid")

    optimizer: Names[Optimizer]
    learning_rate: Values[Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]]
    batch_size: Values[Annotated[int, Field(strict=True, ge=2, le=1_000_000)]]


class MlpRanges(TrainingRanges):
    dense_layers: Values[Annotated[int, _count(64)]]
    neurons: Values[Annotated[int, _count(20_000)]]
    activation: Names[Activation]
    initializer: Names[Initializer]
    batch_norm: Values[Annotated[bool, Field(strict=True)]]


class CnnRanges(MlpRanges):
    conv_layers: Values[Annotated[int, _count(8)]]
    filters: Values[Annotated[int, _count(1024)]]
    conv_stride: Values[Annotated[int, _count(10_000)]]
    padding: Names[Padding]
    kernel: Values[Annotated[int, _count(10_000)]]
    pool_type: Names[Pooling]
    pool_size: Values[Annotated[int, _count(10_000)]]
    pool_stride: Values[Annotated[int, _count(10_000)]]
