"""The preprocessing steps. To add one, subclass `Step` and list it in `STEPS`."""

from study.traces.preprocessing.cutting import Average, Keep, Window, Windows
from study.traces.preprocessing.step import Step

__all__ = ["STEPS", "Step"]

STEPS: list[type[Step]] = [Window, Windows, Average, Keep]
"""In the order in which they are fitted and applied."""
