"""How exactly a GPU multiplies in a training step. All else is float32."""

from enum import StrEnum


class Precision(StrEnum):
    FLOAT32 = "float32"
    TF32 = "tf32"
    """Ten bits of mantissa in products and convolutions, on cards from Ampere on."""
