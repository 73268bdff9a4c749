"""How much of a run is left."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outlook:
    """With a guess for the trainings that results have yet to decide."""

    trainings: int
    cost: float
    """Nominal seconds."""
