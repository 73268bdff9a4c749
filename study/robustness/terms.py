"""The names that the robustness study's options, rows and report share."""

from enum import StrEnum


class Norm(StrEnum):
    L2 = "l2"
    LINF = "linf"


class AttackName(StrEnum):
    PGD = "pgd"
    AUTOATTACK = "autoattack"


class Indicator(StrEnum):
    """The indicators of attack failure of Pintor et al. (2022)."""

    UNAVAILABLE_GRADIENTS = "unavailable_gradients"
    UNSTABLE_PREDICTIONS = "unstable_predictions"
    SILENT_SUCCESS = "silent_success"
    INCOMPLETE_OPTIMIZATION = "incomplete_optimization"
    TRANSFER_FAILURE = "transfer_failure"
    UNCONSTRAINED_FAILURE = "unconstrained_failure"


DEFAULT_REPEATS = 3
"""With one seed there is no interval, and with two it is too wide to decide much."""
MOST_BUDGETS = 50
FEWEST_AUTOATTACK_CLASSES = 4
