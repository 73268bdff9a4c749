"""The preprocessing steps. To add one, subclass `Step` and list it in `STEPS`."""

from study.traces.preprocessing.common_mode import CommonMode
from study.traces.preprocessing.cutting import Average, Keep, Surroundings, Window, Windows
from study.traces.preprocessing.filtering import Filter
from study.traces.preprocessing.group_match import GroupMatch
from study.traces.preprocessing.levelling import Level
from study.traces.preprocessing.outliers import Outliers
from study.traces.preprocessing.polarity import Polarity
from study.traces.preprocessing.shifting import Shift
from study.traces.preprocessing.step import Step
from study.traces.preprocessing.warping import Warp
from study.traces.preprocessing.without_text import WithoutText

__all__ = ["STEPS", "Step"]

STEPS: list[type[Step]] = [
    *(Window, Surroundings),
    *(Outliers, Polarity, CommonMode, Filter, Shift, Warp, Level, GroupMatch),
    *(Windows, Average, WithoutText, Keep),
]
"""In the order in which they are applied. `Repairs` chooses among those of the second line.

A step that is added to the end is fitted by its own `fit`, on what all the others give.
"""
