"""The keys of a robustness space's file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from study.errors import InputError
from study.robustness.networks import FAMILIES
from study.robustness.terms import MOST_BUDGETS
from study.runner.request import MOST_WIDTH
from study.space_files import lower_case, read_lineage, validated


def _as_list(written: Any) -> Any:
    return written if isinstance(written, list) else [written]


def _family(name: str) -> str:
    if name not in FAMILIES:
        raise ValueError(f"it should be one of {', '.join(FAMILIES)}")
    return name


_Count = Annotated[int, Field(strict=True, ge=1)]
_Width = Annotated[_Count, Field(le=MOST_WIDTH)]
_Positive = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
_Budgets = Annotated[
    list[_Positive], Field(min_length=1, max_length=MOST_BUDGETS), BeforeValidator(_as_list)
]


class WidthSpace(BaseModel):
    data: Annotated[Literal["mnist", "cifar10"], BeforeValidator(lower_case)]
    network: Annotated[str, BeforeValidator(lower_case), AfterValidator(_family)]
    widths: Annotated[list[_Width], Field(min_length=1), BeforeValidator(_as_list)]
    l2_budgets: _Budgets
    linf_budgets: _Budgets
    train_images: _Count
    test_images: _Count
    epochs: _Count
    batch_size: Annotated[_Count, Field(ge=2)]
    learning_rate: _Positive
    crop: Annotated[int, Field(strict=True, ge=0)] = 0


def load_width_space(reference: str) -> WidthSpace:
    documents = read_lineage(reference, WidthSpace.model_fields, {})
    merged = {key: value for document in documents for key, value in document.items()}
    try:
        return validated(WidthSpace, merged, "mnist_cnn")
    except ValueError as error:
        raise InputError(f"{reference}: {error}") from error
