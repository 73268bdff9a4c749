"""Kinds of attack side by side. Each is chosen on the selection sets, and quoted on others."""

import math
from collections import defaultdict
from collections.abc import Mapping

from study.sca.metrics.scores import (
    Score,
    SetResults,
    better_score,
    confirmation_sets,
    selection_merit,
)
from study.sca.rows import Kind, Row, method_of
from study.sca.verdict import Verdict

SIDE_BY_SIDE_NOTE = (
    "Each is chosen on the selection sets and quoted on the confirmation sets, if there are any, "
    "under its better score. GE: the key's mean rank, where it was not recovered. The largest "
    "size includes any attacks of the first look, on the traces as it prepared them."
)

_NORMAL_95 = 1.96


def quoted_sets(row: Row) -> SetResults:
    """The figures that are reported: the confirmation sets', under the score chosen on others."""
    return confirmation_sets(row, better_score(row))


def strongest_by_size(verdict: Verdict) -> dict[int, dict[str, Row]]:
    """Per profiling size, the best attack of each method, the strongest first."""
    best: dict[int, dict[str, Row]] = defaultdict(dict)
    wrong_keys = [row for row in verdict.controls.values() if Kind.of(row) is Kind.WRONG_KEY]
    for row in (*verdict.attacks, *sorted(wrong_keys, key=selection_merit)):
        best[int(row["profiling_size"])].setdefault(method_of(row), row)
    return dict(sorted(best.items()))


def classical_lead(verdict: Verdict) -> tuple[Row, Row] | None:
    """The best classical attack and the best network, if the first does better than the second."""
    classical = next((row for row in verdict.attacks if Kind.of(row) is Kind.CLASSICAL), None)
    network = next((row for row in verdict.attacks if Kind.of(row).is_network), None)
    if not classical or not network:
        return None
    classical_tn, network_tn = quoted_sets(classical).tn, quoted_sets(network).tn
    is_ahead = classical_tn is not None and classical_tn < (network_tn or math.inf)
    return (classical, network) if is_ahead else None


def tn_interval(row: Row, score: Score) -> tuple[float, float] | None:
    """95% bounds on what TN would be on other traces of this device. None if there is no TN.

    TN goes as 1 / z², and the lead z was measured with a standard error of at most about 1:

        TN × (z / (z + 1.96))²  to  TN × (z / (z − 1.96))²,  rounded outwards

    There is no upper bound if a set was not broken, and no bound at all if z ≤ 1.96. The interval
    covers the choice of attack traces, not another training seed or device.

    >>> row = dict(set_ge=[1], set_tn=[100], attack_traces=500, attack_sets=1, lead=10)
    >>> tn_interval(row, Score.LIKELIHOOD)
    (69, 155)
    """
    sets, lead = confirmation_sets(row, score), row["lead"]
    if sets.tn is None:
        return None
    if lead <= _NORMAL_95:
        return 1, math.inf
    low, high = (sets.tn * (lead / (lead + sign * _NORMAL_95)) ** 2 for sign in (1, -1))
    is_bounded = sets.broken == len(sets.set_tn)
    return max(math.floor(low), 1), math.ceil(high) if is_bounded else math.inf


def interval_text(row: Row, score: Score) -> str:
    """`tn_interval` as shown to users. Empty if there is no TN."""
    if not (interval := tn_interval(row, score)):
        return ""
    low, high = interval
    return f"{low:,} or more" if math.isinf(high) else f"{low:,} to {high:,}"


def side_by_side(verdict: Verdict) -> list[list[str]]:
    """The table that compares the methods: a line per method, and a column per profiling size."""
    by_size = strongest_by_size(verdict)
    methods = methods_among(by_size)
    columns = [["Profiling traces", *map(method_name, methods), "Strongest", "Its 95% interval"]]
    for size, best in by_size.items():
        method, strongest = next(iter(best.items()))
        figures = [quoted_sets(best[each]).text() if each in best else "" for each in methods]
        interval = interval_text(strongest, better_score(strongest))
        winner = method_name(method, False) if interval else ""
        columns.append([f"{size:,}" if size else "none", *figures, winner, interval])
    return [list(line) for line in zip(*columns, strict=True)]


def methods_among(by_size: Mapping[int, Mapping[str, Row]]) -> list[str]:
    """The methods that occur at any size, in the order of `Kind`."""
    kinds = {name: Kind.of(row) for best in by_size.values() for name, row in best.items()}
    return sorted(kinds, key=lambda name: (list(Kind).index(kinds[name]), name))


def method_name(method: str, is_title: bool = True) -> str:
    words = method.replace("_", " ")
    return method.upper() if method == "cpa" else words.capitalize() if is_title else words
