"""A curve as a short string, since what a step knows is stored in study.json and in each model."""

import base64

import numpy as np
from numpy.typing import NDArray

from study.traces.preprocessing.step import Rows

_STEPS = 255


def packed(curve: Rows) -> str:
    """Its lowest and highest value, then a byte per value in base 64.

    >>> packed(np.array([-1, 0, 4])), unpacked("-1 4 ADP/")
    ('-1 4 ADP/', array([-1.,  0.,  4.], dtype=float32))
    """
    low, high = float(curve.min()), float(curve.max())
    levels = np.rint((curve - low) / ((high - low) or 1) * _STEPS).astype(np.uint8)
    return f"{low:.8g} {high:.8g} {base64.b64encode(levels.tobytes()).decode()}"


def unpacked(text: str) -> NDArray[np.float32]:
    low, high, content = text.split()
    levels = np.frombuffer(base64.b64decode(content), np.uint8)
    return (float(low) + levels * (float(high) - float(low)) / _STEPS).astype(np.float32)


def rounded(value: float) -> float:
    """
    >>> rounded(1 / 3)
    0.3333333
    """
    return float(f"{value:.7g}")
