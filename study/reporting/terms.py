"""The terms in which both studies state their conclusions."""

from enum import StrEnum

ALPHA = 0.05
"""The error rate of every test in the analysis."""


class Regime(StrEnum):
    """A model's capacity beside its data: under-, critically or over-parameterized."""

    UNDER = "under"
    CRITICAL = "critical"
    OVER = "over"


class Support(StrEnum):
    """How the evidence bears on one of the papers' claims."""

    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    UNDECIDED = "undecided"
